"""The stores for pull requests: the commits that Sandgate keeps, and the copies that forges have."""

from collections.abc import Iterator, Sequence
from typing import Any

from apps.compliance.search.results import RowPart
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import NOT_KNOWN, Copy, Finding, Place, Store, as_findings, runs_with_rows
from apps.compliance.stores.locating import stored_in
from apps.compliance.stores.rows import RowStore
from apps.core.host_names import Destination
from apps.pull_requests.models import PullRequest
from apps.pull_requests.selectors import pull_requests_of
from apps.runs.models import Run
from apps.sealing import blobs
from apps.sealing.models import BlobChunk


class PullRequests(RowStore):
    name = "pull_requests"
    label = "Commits for pull requests"
    categories = "The changed files, the message, and the pull request's address"
    duty = "approvals"
    models = (PullRequest,)
    blob_prefixes = (PullRequest.id_prefix,)

    def where(self, row: Any) -> str:
        return "A pull request"

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        yield from super().search(run, searcher)
        for request in pull_requests_of(run):
            if BlobChunk.objects.filter(blob_id=request.id).exists():
                results = searcher.file("a pull request", blobs.read(request.id))
                yield from as_findings(stored_in(results, request.id, RowPart.SENT), request.approval.item_id)


class Forges(Store):
    name = "forges"
    label = "Pull requests on a forge"
    categories = "The commits, the title and the description"
    readers = "Whoever can read the repository, or has fetched from it"
    place = Place.ELSEWHERE
    duty = "network_and_secrets"
    is_erased = False

    def may_leave_copies(self, runs: Sequence[Run]) -> Sequence[Run]:
        return runs_with_rows(runs, PullRequest.objects.all())

    def copies(self, run: Run) -> Iterator[Copy]:
        newest_by_branch = {each.action.head: each for each in pull_requests_of(run) if each.has_left}
        for request in newest_by_branch.values():
            repository = request.action.repository or ""
            # A label stays on the receipt, so it names only the forge, which is an admin's setting.
            forge = Destination.of_url(repository).entry
            what = f"Pull request #{request.number}" if request.number else "A pushed branch"
            yield Copy(
                f"{what} on {forge}",
                "Delete the pull request and its branch, and have the forge's admin purge the commits. "
                "Its address goes with the run: note it first.",
                detail=request.url or f"{request.action.head} in {repository}",
                region=NOT_KNOWN,
                retention=NOT_KNOWN,
                owner=run.owner.username,
            )
