"""The stores that erasing a run doesn't reach. Each copy comes with advice for the person who must deal with it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from django.db.models import Sum

from apps.audit.models import Entry
from apps.compliance.models import OutsideStore
from apps.compliance.search.results import Gap
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import NOT_DECLARED, NOT_KNOWN, Copy, Finding, Place, Store, runs_with_rows
from apps.core.text import shorten
from apps.egress.models import Cause, Connection, Outcome, RequestRecord
from apps.environments.models import FolderRoot
from apps.llm.residency import describe_retention, recipients_of
from apps.runs.models import Harness, Run

COPYING_ACTIONS = ("run.forked", "run.forked_from", "run.started_again", "run.started_again_from")


class _NotErased(Store):
    place = Place.ELSEWHERE
    is_erased = False


class Forks(_NotErased):
    name = "forks"
    label = "Forks"
    categories = "Its transcript and files up to the fork, under another run's key"
    place = Place.SERVER

    def may_leave_copies(self, runs: Sequence[Run]) -> Sequence[Run]:
        return runs_with_rows(runs, Entry.objects.filter(action__in=COPYING_ACTIONS))

    def copies(self, run: Run) -> Iterator[Copy]:
        relatives = Run.objects.filter(id__in=_fork_relatives(run.id)).select_related("owner").order_by("id")
        for other in relatives:
            if other.id == run.forked_from:
                label = f"The run {other.id}, which it was forked from"
            elif other.forked_from:
                label = f"The fork {other.id}"
            else:
                label = f"The run {other.id}, which began with the same inputs"
            yield Copy(
                label,
                "It is a run of its own. Erase it too, or confirm that it doesn't hold this data.",
                detail=other.title,
                owner=other.owner.username,
                erasable_id=other.id,
            )


class ModelProvider(_NotErased):
    name = "model_provider"
    label = "Model provider"
    categories = "Prompts, replies, commands and their output: all that the agent read or wrote"
    readers = "The provider, under your contract"
    duty = "network_and_secrets"

    def copies(self, run: Run) -> Iterator[Copy]:
        for recipient in {each.terms: each for each in recipients_of(run)}.values():
            retention = describe_retention(recipient.retention_days)
            advice = "Ask the provider to delete its logs of these requests, or wait until its retention has passed."
            if recipient.retention_days == 0:
                advice = "Confirm that your zero-retention terms applied."
            yield Copy(
                f"The model provider at {recipient.address} (retention: {retention.lower()})",
                advice,
                region=recipient.region or NOT_DECLARED,
                retention=retention,
            )


class ContactedHosts(_NotErased):
    name = "contacted_hosts"
    label = "Hosts that it reached"
    categories = "Whatever its commands or MCP calls sent, which Sandgate doesn't record"
    readers = "Whoever runs them"
    duty = "network_and_secrets"

    def may_leave_copies(self, runs: Sequence[Run]) -> Sequence[Run]:
        return runs_with_rows(runs, Connection.objects.all(), RequestRecord.objects.all())

    def copies(self, run: Run) -> Iterator[Copy]:
        allowed = Connection.objects.filter(run=run, verdict=Outcome.ALLOWED)
        all_details = (connection.details for connection in allowed.only("run_id", "sealed_details").iterator())
        hosts = {details.host for details in all_details if not details.is_registry or details.is_writable_registry}
        # A host that could only be read has still got each request that a reviewer or a rule allowed.
        writes = RequestRecord.objects.filter(run=run, is_read=False, verdict=Outcome.ALLOWED)
        hosts.update(record.action.destination.host for record in writes.only("run_id", "sealed_action").iterator())
        if hosts:
            yield Copy(
                self.label,
                "If it sent them this data, ask them to delete it. Their names go with the run: note them first.",
                detail=shorten(", ".join(sorted(hosts)), 1000),
                size=allowed.aggregate(sent=Sum("sent_bytes"))["sent"],
                region=NOT_KNOWN,
                retention=NOT_KNOWN,
            )
        yield from self._pushes(run)

    def _pushes(self, run: Run) -> Iterator[Copy]:
        sent = RequestRecord.objects.filter(run=run, is_git=True, is_read=False, verdict=Outcome.ALLOWED)
        sent = sent.exclude(cause=Cause.DECLINED)
        pushes = {record.action.summary for record in sent.only("run_id", "sealed_action").iterator()}
        if pushes:
            yield Copy(
                "Commits that it pushed",
                "Remove them from the repository's history, and from its clones. Note where they are first.",
                detail=shorten("; ".join(sorted(pushes)), 1000),
                categories="The files and messages of those commits",
                region=NOT_KNOWN,
                retention=NOT_KNOWN,
            )


class DrivingProgram(_NotErased):
    name = "driving_program"
    label = "The program that drove it"
    categories = "The whole conversation, the commands' output, and any snapshots that it kept"
    readers = "Whoever runs it, and its model's provider"

    def copies(self, run: Run) -> Iterator[Copy]:
        if run.harness == Harness.CLIENT:
            advice = (
                "Ask its owner to delete its saved states and traces, and to have its model's provider do the same."
            )
            yield Copy(self.label, advice, region=NOT_KNOWN, retention=NOT_KNOWN, owner=run.owner.username)


class ServerFolders(_NotErased):
    name = "server_folders"
    label = "Folders of the server"
    categories = "Files that it read or changed in place, or started with a copy of"
    readers = "Whoever can read that folder"
    place = Place.WORKER
    duty = "isolation"

    def copies(self, run: Run) -> Iterator[Copy]:
        for folder in run.environment.folders:
            # The label names only the root, which is an admin's setting. The rest of the path is the run's content.
            root = _root_of(folder.source, run.project_id)
            use = "could change" if folder.mode == "direct" else "read"
            yield Copy(
                f"A folder in {root}, which it {use}",
                "Sandgate never deletes from it. Look there, and remove the data yourself.",
                detail=folder.source,
                retention=NOT_KNOWN,
                owner=run.owner.username,
            )

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        for folder in run.environment.mounted:
            yield Finding(Gap(where=folder.source, why="A mounted folder is not searched"))


class Webhooks(_NotErased):
    name = "webhooks"
    label = "Webhooks and notifications"
    categories = "Nothing of a run's content: they carry ids, states, a link and the project's name"
    readers = "Whoever reads the channel"


class ProjectStores(_NotErased):
    name = "project_stores"
    label = "The project's own stores"
    categories = "Whatever the project has declared"
    models = (OutsideStore,)

    def copies_with_advice(self, runs: Sequence[Run]) -> Iterator[tuple[Run, Copy]]:
        by_project: dict[str, list[Copy]] = {}
        for run in runs:
            if run.project_id not in by_project:
                by_project[run.project_id] = list(self.copies(run))
            yield from ((run, copy) for copy in by_project[run.project_id])

    def copies(self, run: Run) -> Iterator[Copy]:
        for store in OutsideStore.objects.filter(project_id=run.project_id).order_by("id"):
            yield Copy(
                store.name,
                store.advice,
                owner=store.owner,
                categories=store.categories or NOT_DECLARED,
                readers=store.readers or NOT_DECLARED,
                region=store.region or NOT_DECLARED,
                retention=store.retention or NOT_DECLARED,
            )


def _fork_relatives(run_id: str) -> set[str]:
    """Return the ids of the runs that forks and Start again link to this one, even through an erased run."""
    related = {run_id}
    newly_found = {run_id}
    while newly_found:
        links = Entry.objects.filter(run_id__in=newly_found, action__in=COPYING_ACTIONS)
        newly_found = set(links.values_list("subject_id", flat=True)) - related
        related.update(newly_found)
    return related - {run_id}


def _root_of(folder: str, project_id: str) -> str:
    for root in FolderRoot.objects.filter(project_id=project_id).values_list("path", flat=True):
        if Path(folder).is_relative_to(root):
            return root
    return "a root that was removed"
