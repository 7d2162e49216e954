"""What a trace searches but no erasure can change: settings in use, accounts, signed receipts and the audit log."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from allauth.account.models import EmailAddress
from allauth.socialaccount.models import SocialAccount
from django.db.models import Q, QuerySet
from django.urls import reverse

from apps.accounts.models import Membership, Project, User
from apps.audit.models import Entry
from apps.backends.models import ProjectBackend
from apps.budgets.models import ModelPrice
from apps.compliance.holders.notes import CREDENTIAL, ERASURE, REQUEST
from apps.compliance.holders.records import KeptText, Record, project_page
from apps.compliance.models import Trace
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import Finding, as_findings
from apps.compliance.stores.stored_values import search_value, texts_in, without_own_numbers
from apps.core.masking import Secrets
from apps.core.paging import batches
from apps.environments.models import FolderRoot, Toolchain
from apps.forges.models import Forge
from apps.llm.models import ListedModel, ProjectEndpoint
from apps.project_settings.models import ProjectDocument
from apps.vault.masking import known_secrets

IN_USE = "This is a setting that runs depend on, so an erasure leaves it. Ask its owner to change or remove it."
ACCOUNT_STAYS = (
    "An account can't be erased, because the audit log names it. An admin can deactivate it and remove it from the "
    "project. Its name stays on the records of what it did."
)
RECEIPT_STAYS = "A receipt is signed, so it can't be changed. Keep it as evidence, and say so when you close."
LOG_STAYS = (
    "The audit log is append-only, and these entries belong to no run, so they can't be erased. Only compliance staff "
    "and admins can read them. Say so when you close."
)
NAME_STAYS = "A project can't be renamed or deleted. Say so when you close."


def _accounts_of(users: QuerySet[User], trace: Trace) -> QuerySet[User]:
    members = Membership.objects.filter(project_id__in=trace.project_ids)
    removals = Entry.objects.filter(project_id__in=trace.project_ids, action="member.removed")
    return users.filter(Q(id__in=members.values("user_id")) | Q(id__in=removals.values("subject_id")))


def _details_of_account(user: User) -> object:
    addresses = EmailAddress.objects.filter(user=user).values_list("email", flat=True)
    identities = SocialAccount.objects.filter(user=user).values_list("uid", "extra_data")
    return [user.username, list(addresses), [list(identity) for identity in identities]]


def _copies_on_receipt(erasure: Any) -> object:
    return [[copy.label, copy.owner, copy.advice] for copy in erasure.outside_copies.all()]


def _typed_settings(project: Project) -> object:
    """Return the text in the project's groups of settings, such as the names of its owners."""
    documents = ProjectDocument.objects.filter(project=project).values_list("content", flat=True)
    return [value for content in documents for value in content.values() if isinstance(value, str | list | dict)]


PROJECT = Record(
    Project,
    name=lambda row: f"the project {row.slug}",
    home_url=lambda row: reverse("projects"),
    project_ids=lambda row: [row.id],
    covered=lambda rows, trace: rows.filter(id__in=trace.project_ids),
)
PROJECT_IN_LOG = replace(PROJECT, home_url=lambda row: reverse("audit", query={"project": row.slug}))
ACCOUNT = Record(
    User,
    name=lambda row: row.username,
    owner=lambda row: row.username,
    project_ids=lambda row: [],
    covered=_accounts_of,
)
ERASURE_WITH_COPIES = replace(
    ERASURE,
    covered=lambda rows, trace: (
        rows.filter(project_ids__contained_by=trace.project_ids).defer("receipt").prefetch_related("outside_copies")
    ),
)
FOLDER_ROOT = Record(
    FolderRoot, name=lambda row: "a folder for runs", home_url=project_page("folders"), owner=lambda row: row.added_by
)
TOOLCHAIN = Record(
    Toolchain, name=lambda row: "a toolchain", home_url=project_page("toolchains"), owner=lambda row: row.added_by
)
FORGE = Record(Forge, name=lambda row: "a connected forge", home_url=project_page("forges"))
ENDPOINT = Record(ProjectEndpoint, name=lambda row: "a model endpoint", home_url=project_page("model"))
LISTED_MODEL = Record(ListedModel, name=lambda row: "a listed model", home_url=project_page("model"))
PRICE = Record(ModelPrice, name=lambda row: "a price", home_url=project_page("model"))
BACKEND = Record(
    ProjectBackend,
    name=lambda row: f"the backend {row.name}",
    home_url=lambda row: reverse("backend", args=[row.project.slug, row.name]),
    number_prefix="backend_",
)


class Account(KeptText):
    store = "accounts"


class Receipt(KeptText):
    store = "receipts"


class AuditLog(KeptText):
    """A project's entries that belong to no run. They are one holder, since all have the same answer."""

    store = "audit"

    def search(self, row: Project, searcher: Searcher) -> Iterator[Finding]:
        secrets_by_actor: dict[str, Secrets] = {}
        for batch in batches(Entry.objects.filter(project_id=row.id, run_id="")):
            for entry in batch:
                texts = list(texts_in(without_own_numbers(list((entry.details or {}).values()))))
                if not any(texts):
                    continue
                if entry.actor_id not in secrets_by_actor:
                    secrets_by_actor[entry.actor_id] = known_secrets(row.id, entry.actor_id)
                where = f"The entry {entry.action} of {entry.time:%Y-%m-%d %H:%M} UTC"
                masked = [secrets_by_actor[entry.actor_id].mask_text(text) for text in texts]
                yield from as_findings(search_value(searcher, where, masked))

    def shown_text(self, holder_id: str) -> str:
        return ""


KEPT = (
    KeptText(CREDENTIAL, "auth", IN_USE, noun="hosts and variable"),
    KeptText(FOLDER_ROOT, "path", IN_USE),
    KeptText(TOOLCHAIN, "path", IN_USE, columns=("path", "bin_folders")),
    KeptText(FORGE, "address", IN_USE, noun="address and account", columns=("url", "account")),
    KeptText(ENDPOINT, "settings", IN_USE, columns=("base_url", "region")),
    KeptText(LISTED_MODEL, "name", IN_USE),
    KeptText(PRICE, "model", IN_USE),
    KeptText(BACKEND, "settings", IN_USE, columns=("options", "region")),
    KeptText(PROJECT, "settings", IN_USE, noun="owners and other settings", read=_typed_settings),
    KeptText(PROJECT, "slug", NAME_STAYS, noun="name"),
    Account(ACCOUNT, "username", ACCOUNT_STAYS, noun="account", read=_details_of_account),
    Receipt(ERASURE_WITH_COPIES, "receipt", RECEIPT_STAYS, read=_copies_on_receipt),
    Receipt(REQUEST, "receipt", RECEIPT_STAYS),
    AuditLog(PROJECT_IN_LOG, "log", LOG_STAYS, noun="audit log", read=lambda project: project.slug),
)
