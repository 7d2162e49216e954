"""Copies that erasing a run doesn't reach."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from django.db.models import Q, Sum

from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from apps.compliance.models import OutsideStore
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Gap
from apps.compliance.stores.interface import NOT_DECLARED, Copy, Finding, Place, Store
from apps.core.ids import first_id_at
from apps.core.text import shorten
from apps.egress.models import Connection, Outcome
from apps.environments.models import FolderRoot
from apps.llm.residency import Recipient, spoken_retention
from apps.runs.models import Harness, Run

UNKNOWN = "Not known"
HOSTS_READ = 500
TAKEN = {
    "artifact.downloaded": "Artifacts downloaded",
    "artifact.downloaded_for_review": "Artifacts downloaded",
    "output.downloaded": "Command output downloaded",
    "evidence.downloaded": "Evidence bundle downloaded",
    "file.downloaded": "Uploads downloaded",
    "audit.exported": "Audit log exported",
    "the workspace's file": "Workspace files opened or downloaded",
    "the workspace's archive": "Whole workspace downloaded",
    "preview.opened": "Preview opened in a browser",
    "the workspace's patch": "Patch downloaded",
}


class _Outside(Store):
    place, is_erased = Place.ELSEWHERE, False


class Forks(_Outside):
    name, label = "forks", "Forks"
    categories = "Its transcript and files up to the fork, under another run's key"
    place = Place.SERVER

    def copies(self, run: Run) -> Iterator[Copy]:
        """The audit log links them, even through a run that is erased."""
        related, newly = {run.id}, {run.id}
        while newly:
            links = Entry.objects.filter(run_id__in=newly, action__in=("run.forked", "run.forked_from"))
            related |= (newly := set(links.values_list("subject_id", flat=True)) - related)
        for other in Run.objects.filter(id__in=related - {run.id}).select_related("owner").order_by("id"):
            yield Copy(
                f"The run {other.id}, which it was forked from"
                if other.id == run.forked_from
                else f"The fork {other.id}",
                "It is a run of its own. Erase it too, or confirm that it doesn't hold this data.",
                detail=other.title,
                owner=other.owner.username,
                erasable_id=other.id,
            )


class Exports(_Outside):
    name, label = "exports", "Downloads and exports"
    categories = "Artifacts, files, patches, output and audit entries"
    readers = "Whoever they were passed on to"

    def copies(self, run: Run) -> Iterator[Copy]:
        inputs = (*run.environment.files, *run.environment.archives)
        of_the_project = Entry.objects.filter(
            Q(action="audit.exported", subject_id__in=("", run.id))
            | Q(action="file.downloaded", subject_id__in=[each.file_id for each in inputs if each.file_id]),
            project_id=run.project_id,
            id__gt=first_id_at(Entry.id_prefix, run.created_at),
        )
        own = Entry.objects.filter(run_id=run.id, action__in=(*TAKEN, "action.allowed")).exclude(actor_id=SYSTEM.id)
        times: dict[tuple[str, str], list[datetime]] = defaultdict(list)
        for entry in (*own, *of_the_project):
            request = (entry.details or {}).get("request")
            if what := TAKEN.get(request["name"] if isinstance(request, dict) else entry.action):
                times[what, entry.actor_name].append(entry.time)
        for (what, who), moments in sorted(times.items()):
            count = "on" if len(moments) == 1 else f"{len(moments):,} times, last on"
            yield Copy(
                f"{what} by {who} {count} {max(moments):%Y-%m-%d %H:%M} UTC",
                "Ask them to delete it, and whatever they made from it.",
                region=UNKNOWN,
                retention=UNKNOWN,
                owner=who,
            )


class ModelProvider(_Outside):
    name, label = "model_provider", "Model provider"
    categories = "Prompts, replies, commands and their output: all that the agent read or wrote"
    readers = "The provider, under your contract"
    duty = "network_and_secrets"

    def copies(self, run: Run) -> Iterator[Copy]:
        unrecorded = [{"address": "an unrecorded address", "region": "", "retention_days": None}] * bool(
            run.total_tokens
        )
        for each in map(Recipient.model_validate, run.model_recipients or unrecorded):
            retention = spoken_retention(each.retention_days)
            yield Copy(
                f"The model provider at {each.address} (retention: {retention.lower()})",
                "Confirm that your zero-retention terms applied."
                if each.retention_days == 0
                else "Ask the provider to delete its logs of these requests, or wait until its retention has passed.",
                region=each.region or NOT_DECLARED,
                retention=retention,
            )


class ContactedHosts(_Outside):
    name, label = "contacted_hosts", "Hosts that it reached"
    categories = "Whatever its commands or MCP calls sent, which Sandgate doesn't record"
    readers = "Whoever runs them"
    duty = "network_and_secrets"

    def copies(self, run: Run) -> Iterator[Copy]:
        allowed = Connection.objects.filter(run=run, verdict=Outcome.ALLOWED)
        rows = allowed.order_by("-sent_bytes")[:HOSTS_READ]
        if hosts := sorted({row.details.host for row in rows if not row.details.is_registry}):
            yield Copy(
                self.label,
                "If it sent them this data, ask them to delete it. Their names go with the run: note them first.",
                detail=shorten(", ".join(hosts), 1000),
                size=allowed.aggregate(sent=Sum("sent_bytes"))["sent"],
                region=UNKNOWN,
                retention=UNKNOWN,
            )


class DrivingProgram(_Outside):
    name, label = "driving_program", "The program that drove it"
    categories = "The whole conversation, the commands' output, and any snapshots that it kept"
    readers = "Whoever runs it, and its model's provider"

    def copies(self, run: Run) -> Iterator[Copy]:
        if run.harness == Harness.CLIENT:
            advice = (
                "Ask its owner to delete its saved states and traces, and to have its model's provider do the same."
            )
            yield Copy(self.label, advice, region=UNKNOWN, retention=UNKNOWN, owner=run.owner.username)


class ServerFolders(_Outside):
    name, label = "server_folders", "Folders of the server"
    categories = "Files that it read or changed in place, or started with a copy of"
    readers = "Whoever can read that folder"
    place, duty = Place.WORKER, "isolation"

    def copies(self, run: Run) -> Iterator[Copy]:
        for folder in run.environment.folders:
            roots = FolderRoot.objects.filter(project_id=run.project_id).values_list("path", flat=True)
            # The root is an admin's setting, and the rest of the path is the run's.
            root = next((root for root in roots if Path(folder.source).is_relative_to(root)), "a root that was removed")
            yield Copy(
                f"A folder in {root}, which it {'could change' if folder.mode == 'direct' else 'read'}",
                "Sandgate never deletes from it. Look there, and remove the data yourself.",
                detail=folder.source,
                retention=UNKNOWN,
                owner=run.owner.username,
            )

    def search(self, run: Run, matcher: Matcher) -> Iterator[Finding]:
        return (
            ("", Gap(where=each.source, why="A mounted folder is not searched")) for each in run.environment.mounted
        )


class Webhooks(_Outside):
    name, label = "webhooks", "Webhooks and notifications"
    categories = "Nothing of a run's content: they carry ids, states, a link and the project's name"
    readers = "Whoever reads the channel"


class ProjectStores(_Outside):
    name, label = "project_stores", "The project's own stores"
    categories = "Whatever the project has declared"
    models = (OutsideStore,)

    def copies(self, run: Run) -> Iterator[Copy]:
        for each in OutsideStore.objects.filter(project_id=run.project_id).order_by("id"):
            terms: dict[str, Any] = {
                name: getattr(each, name) or NOT_DECLARED for name in ("categories", "readers", "region", "retention")
            }
            yield Copy(each.name, each.advice, owner=each.owner, **terms)
