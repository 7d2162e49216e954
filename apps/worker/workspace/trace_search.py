"""Searching a run's folder on its worker for the values that a compliance trace looks for."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator

from django.db import connection

from apps.backends.models import Executor
from apps.compliance.search import baselines
from apps.compliance.search.reader_sandbox import ReaderSandbox
from apps.compliance.search.results import WORKING, Gap, Progress, Result
from apps.compliance.search.searcher import Searcher
from apps.compliance.search.workspaces import KNOWN_ADAPTER, RESULT_ADAPTER
from apps.core.text import well_formed
from apps.lifecycle.ask_host.messages import AREA_PATHS, Question
from apps.runs.writer import writing
from apps.sealing import blobs
from apps.vault.masking import known_secrets
from apps.worker.sandboxes.registry import backend_of
from apps.worker.sandboxes.run_folder import RunFolder
from sandgate_readers.parts import chunks_of
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.places import WORKSPACE
from sandgate_sandbox.tree import Node, Tree

REPORT_SECONDS = 1


def answer_search(run_id: str, question: Question) -> Iterator[bytes]:
    """Search the folder as it is now, without restoring it."""
    with writing(run_id) as writer:
        secrets = known_secrets(writer.run.project_id, writer.run.owner_id)
        has_project_folder = Executor.objects.filter(run_id=run_id, has_project_folder=True).exists()
    connection.close()
    with contextlib.closing(ReaderSandbox()) as sandbox:
        searcher = Searcher(question.values, secrets, sandbox)
        searcher.known.update(KNOWN_ADAPTER.validate_python(question.known_files))
        yield from _as_answer(_LiveSearch(searcher).search_areas(run_id, has_project_folder))


def _as_answer(results: Iterator[Result]) -> Iterator[bytes]:
    """Progress is summed, and sent once a second."""
    unreported_bytes = 0
    reported_at = time.monotonic()
    for result in results:
        if not isinstance(result, Progress):
            yield RESULT_ADAPTER.dump_json(result)
            continue
        unreported_bytes += result.searched_bytes
        if time.monotonic() - reported_at > REPORT_SECONDS:
            yield RESULT_ADAPTER.dump_json(Progress(searched_bytes=unreported_bytes))
            unreported_bytes = 0
            reported_at = time.monotonic()
    yield RESULT_ADAPTER.dump_json(Progress(searched_bytes=unreported_bytes))


class _LiveSearch:
    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher
        self._searched_digests: set[str] = set()

    def search_areas(self, run_id: str, has_project_folder: bool) -> Iterator[Result]:
        yield from self._search_own_files(run_id, has_project_folder)
        # The worker has the baseline, wherever the other files are. It is searched for what those don't have.
        baseline = RunFolder(run_id).baseline
        if baseline.exists():
            yield from self._search_tree(baselines.AREA, LocalTree(baseline))

    def _search_own_files(self, run_id: str, has_project_folder: bool) -> Iterator[Result]:
        backend = backend_of(run_id)
        try:
            if backend.placement_of(run_id) is None:
                return
            for area, tree in backend.areas(run_id).items():
                if area == "workspace" and has_project_folder:  # searching it would upload all of it
                    yield Gap(where=WORKSPACE, why="A project folder on an executor's machine is not searched")
                elif area != baselines.AREA:
                    yield from self._search_tree(area, tree.unrestricted)
        except SandboxError:
            yield Gap(where=WORKSPACE, why="The machine that has its files didn't answer")

    def _search_tree(self, area: str, tree: Tree) -> Iterator[Result]:
        # A scan doesn't yield the folders that it enters, so its `skip` callback collects them for their names.
        entered_folders: list[Node] = []

        def collect_folder(node: Node) -> bool:
            if node.is_folder:
                entered_folders.append(node)
            return False

        for node in tree.scan(skip=collect_folder):
            yield from self._search_names(area, [*entered_folders, node])
            entered_folders.clear()
            yield from self._search_content(area, tree, node)
        yield from self._search_names(area, entered_folders)

    def _search_names(self, area: str, nodes: list[Node]) -> Iterator[Result]:
        for node in nodes:
            yield from self._searcher.text(f"The name of {AREA_PATHS[area].format(node.path)}", node.name)

    def _search_content(self, area: str, tree: Tree, node: Node) -> Iterator[Result]:
        where = well_formed(AREA_PATHS[area].format(node.path))
        try:
            if node.is_folder:
                yield Gap(where=where, why="A folder is too deep, or can't be read")
            elif node.is_link:
                yield from self._searcher.text(f"The link {where}", tree.target_of(node.path))
            elif (area, node.path) == (baselines.AREA, baselines.CONTENT):
                yield from self._search_baseline(where, tree)
            elif (area, node.path) == (baselines.AREA, baselines.INDEX):
                with tree.reading(node.path) as file:
                    yield from baselines.search_index(self._searcher, file.read())
            elif node.is_file:
                yield from self._search_file(where, tree, node.path)
        except FileNotFoundError:
            pass  # it was deleted meanwhile
        except OSError:
            yield Gap(where=where, why="A file can't be read")

    def _search_baseline(self, where: str, tree: Tree) -> Iterator[Result]:
        try:
            with tree.reading(baselines.INDEX) as file:
                index = file.read()
        except FileNotFoundError:  # it is still being made, or the workspace had too many files
            yield from self._search_file(where, tree, baselines.CONTENT)
            return
        with tree.reading(baselines.CONTENT) as file:
            yield from baselines.search_baseline(self._searcher, index, chunks_of(file), self._searched_digests)

    def _search_file(self, where: str, tree: Tree, path: str) -> Iterator[Result]:
        with tree.reading(path) as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256()
            for chunk in blobs.chunks_of(file, size):
                digest.update(chunk)
                yield WORKING
            file.seek(0)
            yield from self._searcher.file(where, blobs.chunks_of(file, size), digest.hexdigest())
        self._searched_digests.add(digest.hexdigest())
