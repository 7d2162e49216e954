"""The store for a run's files on an executor's machine, or at a provider."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apps.backends import remote_copies
from apps.backends.catalog import KINDS, Control
from apps.backends.models import CopyState, Executor, RemoteCopy
from apps.compliance.models import Erasure
from apps.compliance.stores.interface import NOT_DECLARED, NOT_KNOWN, Copy, Place, Store, runs_with_rows
from apps.runs.models import Run

# An erasure waits up to EXECUTOR_WAIT for an executor that was seen within RECENTLY_SEEN before the erasure began.
RECENTLY_SEEN = timedelta(seconds=10)
EXECUTOR_WAIT = timedelta(seconds=60)
UNCONFINED = "local-unix"
PROJECT_FOLDER = "A project folder on its executor's machine"
PROJECT_FOLDER_ADVICE = "Sandgate never deletes from it. Have the run's owner look there, and remove the data."


class RemoteSandbox(Store):
    """This store has no search of its own, because a trace searches these files as the run's live workspace."""

    name = "remote_sandbox"
    label = "Remote sandbox"
    categories = "Its files, home folder and packages, on an executor's machine or at a provider, not encrypted"
    readers = f"{Store.readers}. Also whoever administers that machine."
    place = Place.ELSEWHERE
    duty = "isolation"
    models = (Executor, RemoteCopy)

    def may_leave_copies(self, runs: Sequence[Run]) -> Sequence[Run]:
        with_executor = set(runs_with_rows(runs, Executor.objects.all()))
        return [run for run in runs if run in with_executor or run.backend == UNCONFINED]

    def copies(self, run: Run) -> Iterator[Copy]:
        region = run.backend_options.get("declared_region") or NOT_DECLARED
        owner = run.owner.username
        for copy in RemoteCopy.objects.filter(run_id=run.id).exclude(state=CopyState.DELETED).order_by("id"):
            yield Copy(detail=_describe(copy), region=region, retention="Until the run idles or is erased")
        for executor in _executors_with_files([run.id]):
            yield Copy(detail="On its executor's machine", region=region, retention="Until it is erased", owner=owner)
            if executor.has_project_folder:
                yield Copy(PROJECT_FOLDER, PROJECT_FOLDER_ADVICE, region=region, retention=NOT_KNOWN, owner=owner)
        if run.backend == UNCONFINED:
            advice = f"{KINDS[run.backend].lacks[Control.DELETION]} Have the run's owner look for it."
            yield Copy("The rest of its unconfined executor's machine", advice, region=region, owner=owner)

    def erase(self, erasure: Erasure) -> None:
        remote_copies.mark_for_deletion(run_id__in=erasure.run_ids)

    def remains(self, erasure: Erasure) -> str:
        is_executor_awaited = _is_executor_awaited(erasure)
        undeleted = RemoteCopy.objects.filter(run_id__in=erasure.run_ids, state__in=(CopyState.LIVE, CopyState.DOOMED))
        sentences = [f"{_describe(copy)} is not deleted yet." for copy in undeleted]
        if is_executor_awaited:
            sentences.append("An executor has not confirmed its deletion yet.")
        return " ".join(sentences)

    def unreached(self, erasure: Erasure) -> Iterator[Copy]:
        for copy in RemoteCopy.objects.filter(run_id__in=erasure.run_ids, state=CopyState.UNCONFIRMED).order_by("id"):
            advice = f"Its deletion is unconfirmed: {copy.problem}. Look for it in the provider's console."
            yield Copy(_describe(copy), advice)
        for executor in _executors_with_files(erasure.run_ids):
            yield Copy(
                f"The executor of {executor.run_id}",
                "Its deletion is unconfirmed. Have the run's owner start it again, which deletes the run's files "
                f"there, or remove the folder {executor.run_id} from its state folder.",
            )


def _describe(copy: RemoteCopy) -> str:
    return f"The sandbox {copy.reference} at {copy.kind.label}"


def _is_executor_awaited(erasure: Erasure) -> bool:
    if timezone.now() >= erasure.created_at + EXECUTOR_WAIT:
        return False
    return _executors_with_files(erasure.run_ids).filter(seen_at__gt=erasure.created_at - RECENTLY_SEEN).exists()


def _executors_with_files(run_ids: list[str]) -> QuerySet[Executor]:
    return Executor.objects.filter(run_id__in=run_ids, has_erased=False).exclude(workspace_id="").order_by("run_id")
