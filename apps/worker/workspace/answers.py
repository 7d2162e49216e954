"""A host's answers about a workspace. Known secrets are masked here, before anything leaves it."""

import heapq
import itertools
import os
import tarfile
from collections.abc import Iterator
from pathlib import PurePosixPath

from django.db import connection
from django.utils import timezone

from apps.approvals.ranking import counts_of, most_harmful
from apps.core.errors import BadRequest, Conflict, NotFound, Unavailable
from apps.core.masking import Secrets
from apps.core.paths import WORKSPACE, is_within, relative_path
from apps.core.text import well_formed
from apps.environments.folders import permitted_folder
from apps.lifecycle.ask_host.messages import Changes, Entry, Listing, Question
from apps.lifecycle.ask_host.stream import WORKER_AWAY
from apps.runs.models import EnvironmentState, Run
from apps.runs.snapshots import get_snapshot
from apps.runs.writer import writing
from apps.sealing import blobs
from apps.vault.selectors import known_secrets
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.protocol import Away, SandboxError, Workspace
from apps.worker.sandboxes.registry import backend_of
from apps.worker.workspace import baseline
from apps.worker.workspace.baseline import Difference, TooManyFiles
from apps.worker.workspace.changes import MASKED, NOT_COMPARED, describe, is_whole, kind_of, masked
from apps.worker.workspace.live_processes import answer_about_processes
from apps.worker.workspace.patches import file_patch
from apps.worker.workspace.searching import answer_search
from apps.worker.workspace.snapshots.restoring import ensure_files, restore_file
from sandgate_sandbox.tree import Node, cause_of

MAX_LISTED = 2000
SHORT_LIST = 30
NOT_CONNECTED = "This run's files are on its executor, which is not connected."


def answer(host: LocalHost, run_id: str, question: Question) -> Iterator[bytes]:
    if question.about in ("processes", "kill"):
        yield answer_about_processes(host.find(run_id), question)
        return
    if question.about == "search":
        yield from answer_search(run_id, question.values)
        return
    run = _with_its_files(host, run_id)
    for folder in run.environment.mounted:
        if question.about == "patch" or question.path == "." or is_within(question.path, relative_path(folder.path)):
            permitted_folder(run.project_id, folder.source)  # its root may have been removed since
    place = PurePosixPath(WORKSPACE, question.path)
    try:
        answers = _Answers(
            backend_of(run_id).workspace(run.id, run.environment.mounted),
            known_secrets(run.project_id),
            question,
            run.id,
        )
        connection.close()  # back to the pool: the reader may be slow
        yield from getattr(answers, question.about)()
    except Away:
        raise Conflict(NOT_CONNECTED) from None
    except (FileNotFoundError, SandboxError):
        raise NotFound(f"There is no {place}.") from None
    except OSError as error:
        raise BadRequest(
            f"{place} can't be {'written' if question.blob_id or question.snapshot_id else 'read'}: {cause_of(error)}."
        ) from None
    except TooManyFiles:
        raise Conflict(f"The workspace has over {baseline.MAX_FILES:,} files, too many to compare.") from None


def _with_its_files(host: LocalHost, run_id: str) -> Run:
    with writing(run_id) as writer:
        run = writer.run
        if run.host_id != host.id:
            raise Unavailable(WORKER_AWAY)
        if backend_of(run_id).placement_of(run_id) == run.placement:
            return run
        run.used_at, sandboxes = timezone.now(), host.sandboxes_of(run)
    try:
        if run.environment_state == EnvironmentState.FAILED or not ensure_files(sandboxes):
            raise Conflict("This run's files are gone. Its next turn starts with a new workspace.")
    except SandboxError as error:
        raise Conflict(f"The workspace can't be opened: {error}.") from None
    return run


class _Answers:
    def __init__(self, workspace: Workspace, secrets: Secrets, question: Question, run_id: str) -> None:
        self._run_id = run_id
        self._workspace, self._tree, self._secrets, self._question = workspace, workspace.tree, secrets, question

    def folder(self) -> Iterator[bytes]:
        nodes = sorted(self._tree.children(self._question.path), key=lambda node: not node.is_folder)
        yield self._listing(nodes, MAX_LISTED)

    def files(self) -> Iterator[bytes]:
        question = self._question

        def order(path: str) -> list[str]:
            return path.split("/")

        def is_later(node: Node) -> bool:
            here, after = order(self._name(node.path)), order(question.after or "")
            return question.after is None or (here < after if question.is_descending else here > after)

        nodes = (node for node in self._tree.scan(question.path) if node.is_file and is_later(node))
        first = heapq.nlargest if question.is_descending else heapq.nsmallest
        yield self._listing(
            first(question.limit + 1, nodes, key=lambda node: order(self._name(node.path))), question.limit
        )

    def file(self) -> Iterator[bytes]:
        with self._tree.reading(self._question.path) as file:
            yield from self._secrets.mask_chunks(blobs.chunks_of(file, os.fstat(file.fileno()).st_size))

    def archive(self) -> Iterator[bytes]:
        """A tar, which is its members' headers and padded contents, one after another."""
        for node in self._tree.scan(self._question.path):
            member = tarfile.TarInfo(self._name(node.path))
            member.mode, member.mtime = node.status.st_mode & 0o777, node.status.st_mtime_ns // 10**9
            if node.is_file:
                member.size = node.status.st_size
                yield member.tobuf()
                with self._tree.reading(node.path) as file:
                    yield from self._secrets.mask_chunks(blobs.chunks_of(file, member.size))
                    yield bytes(member.size - file.tell() + -member.size % tarfile.BLOCKSIZE)  # it may have shrunk
            elif node.is_folder or node.is_link:
                member.type = tarfile.DIRTYPE if node.is_folder else tarfile.SYMTYPE
                member.linkname = self._name(self._tree.target_of(node.path)) if node.is_link else ""
                yield member.tobuf()
        yield bytes(2 * tarfile.BLOCKSIZE)

    def write(self) -> Iterator[bytes]:
        self._tree.write(self._question.path, blobs.read(self._question.blob_id))
        yield b""

    def restore(self) -> Iterator[bytes]:
        restore_file(self._tree, get_snapshot(self._run_id, self._question.snapshot_id), self._question.path)
        yield b""

    def changes(self) -> Iterator[bytes]:
        """A short list is in the order of its paths. A long one takes a second pass, to put harm first."""
        differences = self._differences()
        listed = describe(itertools.islice(differences, SHORT_LIST))
        found = [(each.path, each.change) for each in listed]
        found += [(well_formed(each.path), kind_of(each)) for each in differences]
        has_more = len(found) > MAX_LISTED
        if len(found) > SHORT_LIST:
            order = {path: number for number, (path, _) in enumerate(most_harmful(found, MAX_LISTED))}
            listed = describe(each for each in self._differences() if well_formed(each.path) in order)
            listed.sort(key=lambda each: order[each.path])
        yield Changes(changes=listed, has_more=has_more, counts=counts_of(found)).model_dump_json().encode()

    def patch(self) -> Iterator[bytes]:
        self._tree.children(self._question.path)  # it must be a folder
        for each in self._differences():
            if each.is_masked:
                yield f"Masked: {each.path!a}. {MASKED}\n".encode()
            path = str(PurePosixPath(each.path).relative_to(self._question.path))
            yield (
                file_patch(path, each.before, each.after)
                if is_whole(each)
                else f"Left out: {path!a}. {NOT_COMPARED}\n".encode()
            )

    def _differences(self) -> Iterator[Difference]:
        found = (each for each in baseline.differences(self._workspace) if is_within(each.path, self._question.path))
        return masked(found, self._secrets)

    def _name(self, path: str) -> str:
        return self._secrets.mask_text(well_formed(path))

    def _listing(self, nodes: list[Node], limit: int) -> bytes:
        return (
            Listing(entries=list(map(self._entry, nodes[:limit])), has_more=len(nodes) > limit)
            .model_dump_json()
            .encode()
        )

    def _entry(self, node: Node) -> Entry:
        path = self._name(node.path)
        if node.is_link:
            return Entry(path=path, kind="link", target=self._name(self._tree.target_of(node.path)))
        return (
            Entry(path=path, kind="file", size=node.status.st_size)
            if node.is_file
            else Entry(path=path, kind="folder" if node.is_folder else "other")
        )
