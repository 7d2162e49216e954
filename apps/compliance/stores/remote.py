"""A run's files on an executor's machine, or at a provider."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apps.backends import remote_copies
from apps.backends.catalog import KINDS, Control
from apps.backends.models import CopyState, Executor, RemoteCopy
from apps.compliance.models import Erasure
from apps.compliance.stores.interface import NOT_DECLARED, Copy, Place, Store
from apps.runs.models import Run

# An executor that was heard this shortly before an erasure is given the time to carry it out.
PRESENT, ERASING = timedelta(seconds=10), timedelta(seconds=60)
PROJECT_FOLDER = "A project folder on its executor's machine"
LOOK_THERE = "Sandgate never deletes from it. Have the run's owner look there, and remove the data."


class RemoteSandbox(Store):
    """A trace searches it as the run's live workspace."""

    name, label = "remote_sandbox", "Remote sandbox"
    categories = "Its files, home folder and packages, on an executor's machine or at a provider, not encrypted"
    readers = f"{Store.readers}. Also whoever administers that machine."
    place, duty = Place.ELSEWHERE, "isolation"
    models = (Executor, RemoteCopy)

    def copies(self, run: Run) -> Iterator[Copy]:
        region, owner = run.backend_options.get("declared_region") or NOT_DECLARED, run.owner.username
        for copy in RemoteCopy.objects.filter(run_id=run.id).exclude(state=CopyState.DELETED).order_by("id"):
            yield Copy(detail=_named(copy), region=region, retention="Until the run idles or is erased")
        for executor in _owing([run.id]):
            yield Copy(detail="On its executor's machine", region=region, retention="Until it is erased", owner=owner)
            if executor.has_project_folder:
                yield Copy(PROJECT_FOLDER, LOOK_THERE, region=region, retention="Not known", owner=owner)
        if run.backend == "local-unix":
            advice = f"{KINDS[run.backend].lacks[Control.DELETION]} Have the run's owner look for it."
            yield Copy("The rest of its unconfined executor's machine", advice, region=region, owner=owner)

    def erase(self, erasure: Erasure) -> None:
        remote_copies.doom(run_id__in=erasure.run_ids)

    def remains(self, erasure: Erasure) -> str:
        doomed = RemoteCopy.objects.filter(run_id__in=erasure.run_ids, state__in=(CopyState.LIVE, CopyState.DOOMED))
        is_early = timezone.now() < erasure.created_at + ERASING
        is_awaited = is_early and _owing(erasure.run_ids).filter(seen_at__gt=erasure.created_at - PRESENT).exists()
        waits = [f"{_named(copy)} is not deleted yet." for copy in doomed]
        return " ".join([*waits, *["An executor has not confirmed its deletion yet."] * is_awaited])

    def unreached(self, erasure: Erasure) -> Iterator[Copy]:
        for copy in RemoteCopy.objects.filter(run_id__in=erasure.run_ids, state=CopyState.UNCONFIRMED).order_by("id"):
            advice = f"Its deletion is unconfirmed: {copy.problem}. Look for it in the provider's console."
            yield Copy(_named(copy), advice)
        for executor in _owing(erasure.run_ids):
            yield Copy(
                f"The executor of {executor.run_id}",
                "Its deletion is unconfirmed. Have the run's owner start it again, which deletes the run's files "
                f"there, or remove the folder {executor.run_id} from its state folder.",
            )


def _named(copy: RemoteCopy) -> str:
    return f"The sandbox {copy.reference} at {copy.kind.label}"


def _owing(run_ids: list[str]) -> QuerySet[Executor]:
    return Executor.objects.filter(run_id__in=run_ids, has_erased=False).exclude(workspace_id="").order_by("run_id")
