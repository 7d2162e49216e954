"""A worker's answers to the web process's questions about a workspace.

Known secrets are masked here, before anything leaves the worker.
"""

import heapq
import itertools
import os
import tarfile
from collections.abc import Iterator
from pathlib import PurePosixPath

from django.db import connection
from django.utils import timezone

from apps.approvals.change_ranking import ChangedPath, counts_of, most_harmful
from apps.approvals.diffs.changes import MASKED, NOT_COMPARED, describe, mask_differences
from apps.approvals.diffs.patches import file_patch
from apps.approvals.diffs.versions import Difference
from apps.approvals.shapes import Change
from apps.core.errors import BadRequest, Conflict, NotFound, Unavailable
from apps.core.masking import Secrets
from apps.core.paths import is_within, relative_path
from apps.core.text import well_formed
from apps.environments.folders import permitted_folder
from apps.lifecycle.ask_host.messages import Changes, Entry, Listing, Question
from apps.lifecycle.ask_host.stream import WORKER_AWAY
from apps.pull_requests.text import NewPullRequest
from apps.runs.models import EnvironmentState, Run
from apps.runs.snapshots import get_snapshot
from apps.runs.writer import writing
from apps.sealing import blobs
from apps.vault.masking import known_secrets
from apps.worker.host.local_host import LocalHost
from apps.worker.pull_requests.owners_request import answer_request
from apps.worker.sandboxes.protocol import Workspace
from apps.worker.sandboxes.registry import backend_of
from apps.worker.workspace import baseline
from apps.worker.workspace.baseline import TooManyFiles
from apps.worker.workspace.live_processes import answer_kill, answer_processes
from apps.worker.workspace.snapshots.restoring import ensure_files, restore_file
from apps.worker.workspace.trace_search import answer_search
from sandgate_sandbox.errors import ExecutorAway, SandboxError
from sandgate_sandbox.git_view import GIT_VIEWS
from sandgate_sandbox.places import WORKSPACE
from sandgate_sandbox.tree import Node, cause_of

MAX_LISTED = 2000
MAX_UNRANKED_CHANGES = 30
NOT_CONNECTED = "This run's files are on its executor, which is not connected."


def answer_question(host: LocalHost, run_id: str, question: Question) -> Iterator[bytes]:
    if question.about == "processes":
        yield answer_processes(host.find(run_id))
    elif question.about == "kill":
        yield answer_kill(host.find(run_id), question)
    elif question.about == "search":
        yield from answer_search(run_id, question)
    elif question.about == "pull_request":
        wanted = NewPullRequest.model_validate(question.pull_request)
        yield from answer_request(_load_run_with_files(host, run_id), wanted)
    else:
        yield from _answer_about_files(host, run_id, question)


def _answer_about_files(host: LocalHost, run_id: str, question: Question) -> Iterator[bytes]:
    run = _load_run_with_files(host, run_id)
    _require_permitted_mounts(run, question)
    full_path = PurePosixPath(WORKSPACE, question.path)
    try:
        workspace = backend_of(run_id).workspace(run.id, run.environment.mounted)
        answers = _FileAnswers(run.id, workspace, known_secrets(run.project_id, run.owner_id), question)
        connection.close()  # back to the pool: the reader may be slow
        yield from answers.answer()
    except ExecutorAway:
        raise Conflict(NOT_CONNECTED) from None
    except (FileNotFoundError, SandboxError):
        raise NotFound(f"There is no {full_path}.") from None
    except OSError as error:
        verb = "written" if question.blob_id or question.snapshot_id else "read"
        raise BadRequest(f"{full_path} can't be {verb}: {cause_of(error)}.") from None
    except TooManyFiles:
        raise Conflict(f"The workspace has over {baseline.MAX_FILES:,} files, too many to compare.") from None


def _load_run_with_files(host: LocalHost, run_id: str) -> Run:
    """Return the run, after restoring its files from their snapshot if they are not on this worker."""
    with writing(run_id) as writer:
        run = writer.run
        if run.host_id != host.id:
            raise Unavailable(WORKER_AWAY)
        if backend_of(run_id).placement_of(run_id) == run.placement:
            return run
        run.viewed_at = timezone.now()  # so that they aren't put away again at once
        sandboxes = host.sandboxes_of(run)
    try:
        if run.environment_state == EnvironmentState.FAILED or not ensure_files(sandboxes):
            raise Conflict("This run's files are gone. Its next turn starts with a new workspace.")
    except SandboxError as error:
        raise Conflict(f"The workspace can't be opened: {error}.") from None
    return run


def _require_permitted_mounts(run: Run, question: Question) -> None:
    """Check each mounted folder that the question reaches, because its root may have been removed since setup."""
    reaches_all = question.about == "patch" or question.path == "." or is_within(question.path, GIT_VIEWS)
    for folder in run.environment.mounted:
        if reaches_all or is_within(question.path, relative_path(folder.path)):
            permitted_folder(run.project_id, folder.source)


class _FileAnswers:
    def __init__(self, run_id: str, workspace: Workspace, secrets: Secrets, question: Question) -> None:
        self._run_id = run_id
        self._workspace = workspace
        self._tree = workspace.tree
        self._secrets = secrets
        self._question = question

    def answer(self) -> Iterator[bytes]:
        methods = {
            "folder": self._list_folder,
            "files": self._list_page_of_files,
            "file": self._read_file,
            "archive": self._make_archive,
            "write": self._write_file,
            "restore": self._restore_file,
            "changes": self._list_changes,
            "patch": self._make_patch,
        }
        return methods[self._question.about]()

    def _list_folder(self) -> Iterator[bytes]:
        folders_first = sorted(self._tree.children(self._question.path), key=lambda node: not node.is_folder)
        yield self._listing(folders_first, MAX_LISTED)

    def _list_page_of_files(self) -> Iterator[bytes]:
        question = self._question
        files = (node for node in self._tree.scan(question.path) if node.is_file and self._is_past_cursor(node))
        take_first = heapq.nlargest if question.is_descending else heapq.nsmallest
        page = take_first(question.limit + 1, files, key=self._sort_key)  # the extra one tells that there are more
        yield self._listing(page, question.limit)

    def _sort_key(self, node: Node) -> list[str]:
        return self._shown_path(node.path).split("/")

    def _is_past_cursor(self, node: Node) -> bool:
        if self._question.after is None:
            return True
        cursor = self._question.after.split("/")
        if self._question.is_descending:
            return self._sort_key(node) < cursor
        return self._sort_key(node) > cursor

    def _read_file(self) -> Iterator[bytes]:
        with self._tree.reading(self._question.path) as file:
            yield from self._secrets.mask_chunks(blobs.chunks_of(file, os.fstat(file.fileno()).st_size))

    def _make_archive(self) -> Iterator[bytes]:
        """Yield a tar, which is its members' headers and padded contents, one after another."""
        for node in self._tree.scan(self._question.path):
            yield from self._archive_member(node)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _archive_member(self, node: Node) -> Iterator[bytes]:
        member = tarfile.TarInfo(self._shown_path(node.path))
        member.mode = node.status.st_mode & 0o777
        member.mtime = node.status.st_mtime_ns // 10**9
        if node.is_file:
            member.size = node.status.st_size
            yield member.tobuf()
            with self._tree.reading(node.path) as file:
                yield from self._secrets.mask_chunks(blobs.chunks_of(file, member.size))
                missing = member.size - file.tell()  # the file may have shrunk since its header was sent
                padding = -member.size % tarfile.BLOCKSIZE
                yield bytes(missing + padding)
        elif node.is_folder:
            member.type = tarfile.DIRTYPE
            yield member.tobuf()
        elif node.is_link:
            member.type = tarfile.SYMTYPE
            member.linkname = self._shown_path(self._tree.target_of(node.path))
            yield member.tobuf()

    def _write_file(self) -> Iterator[bytes]:
        self._tree.write(self._question.path, blobs.read(self._question.blob_id))
        yield b""

    def _restore_file(self) -> Iterator[bytes]:
        restore_file(self._tree, get_snapshot(self._run_id, self._question.snapshot_id), self._question.path)
        yield b""

    def _list_changes(self) -> Iterator[bytes]:
        """List a few changes in the order of their paths, and many with the most harmful first."""
        differences = self._differences()
        listed = describe(itertools.islice(differences, MAX_UNRANKED_CHANGES))
        all_changed = [(change.path, change.change) for change in listed]
        all_changed += [(well_formed(difference.path), difference.kind) for difference in differences]
        has_more = len(all_changed) > MAX_LISTED
        if len(all_changed) > MAX_UNRANKED_CHANGES:
            listed = self._describe_most_harmful(all_changed)
        yield Changes(changes=listed, has_more=has_more, counts=counts_of(all_changed)).model_dump_json().encode()

    def _describe_most_harmful(self, all_changed: list[ChangedPath]) -> list[Change]:
        """Compare the workspace a second time, because the first pass kept no file's content."""
        ranks = {path: rank for rank, (path, _) in enumerate(most_harmful(all_changed, MAX_LISTED))}
        changes = describe(each for each in self._differences() if well_formed(each.path) in ranks)
        return sorted(changes, key=lambda change: ranks[change.path])

    def _make_patch(self) -> Iterator[bytes]:
        self._tree.children(self._question.path)  # this raises unless the path is a folder
        for difference in self._differences():
            if difference.is_masked:
                yield f"Masked: {difference.path!a}. {MASKED}\n".encode()
            path = str(PurePosixPath(difference.path).relative_to(self._question.path))
            if difference.is_comparable:
                yield file_patch(path, difference.before, difference.after)
            else:
                yield f"Left out: {path!a}. {NOT_COMPARED}\n".encode()

    def _differences(self) -> Iterator[Difference]:
        everywhere = baseline.differences(self._workspace)
        wanted = (difference for difference in everywhere if is_within(difference.path, self._question.path))
        return mask_differences(wanted, self._secrets)

    def _shown_path(self, path: str) -> str:
        return self._secrets.mask_text(well_formed(path))

    def _listing(self, nodes: list[Node], limit: int) -> bytes:
        entries = [self._entry(node) for node in nodes[:limit]]
        return Listing(entries=entries, has_more=len(nodes) > limit).model_dump_json().encode()

    def _entry(self, node: Node) -> Entry:
        path = self._shown_path(node.path)
        if node.is_link:
            return Entry(path=path, kind="link", target=self._shown_path(self._tree.target_of(node.path)))
        if node.is_file:
            return Entry(path=path, kind="file", size=node.status.st_size)
        return Entry(path=path, kind="folder" if node.is_folder else "other")
