"""Searching a run's folder on its host, for a trace."""

import os
import time
from collections.abc import Iterator, Sequence

from django.db import connection

from apps.backends.models import Executor
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Found, Gap, Progress, Result
from apps.compliance.search.unpacking import search_file, search_text
from apps.compliance.search.workspaces import RESULT
from apps.core.paths import WORKSPACE
from apps.core.text import well_formed
from apps.lifecycle.ask_host.messages import AREA_PATHS
from apps.runs.writer import writing
from apps.sealing import blobs
from apps.vault.selectors import known_secrets
from apps.worker.sandboxes.protocol import SandboxError
from apps.worker.sandboxes.registry import backend_of
from sandgate_sandbox.tree import Node, Tree

REPORT_SECONDS = 1


def answer_search(run_id: str, values: Sequence[str]) -> Iterator[bytes]:
    """It takes the folder as it is, and restores nothing."""
    with writing(run_id) as writer:
        matcher = Matcher(values, known_secrets(writer.run.project_id))
        has_project_folder = Executor.objects.filter(run_id=run_id, has_project_folder=True).exists()
    connection.close()
    searched, reported_at = 0, time.monotonic()
    for result in _in_areas(matcher, run_id, has_project_folder):
        if not isinstance(result, Progress):
            yield RESULT.dump_json(result)
            continue
        searched += result.searched_bytes
        if time.monotonic() - reported_at > REPORT_SECONDS:
            yield RESULT.dump_json(Progress(searched_bytes=searched))
            searched, reported_at = 0, time.monotonic()
    yield RESULT.dump_json(Progress(searched_bytes=searched))


def _in_areas(matcher: Matcher, run_id: str, has_project_folder: bool) -> Iterator[Result]:
    backend = backend_of(run_id)
    try:
        for name, tree in backend.areas(run_id).items() if backend.placement_of(run_id) is not None else ():
            if name == "workspace" and has_project_folder:  # searching it would upload all of it
                yield Gap(where=WORKSPACE, why="A project folder on an executor's machine is not searched")
            else:
                yield from _in_tree(matcher, AREA_PATHS[name], tree.unrestricted)
    except SandboxError:
        yield Gap(where=WORKSPACE, why="The machine that has its files didn't answer")


def _in_tree(matcher: Matcher, area: str, tree: Tree) -> Iterator[Result]:
    folders: list[Node] = []

    def note_folder(node: Node) -> bool:
        folders.extend([node] * node.is_folder)
        return False

    def names(*nodes: Node) -> Iterator[Found | Gap | Progress]:
        for node in (*folders, *nodes):
            yield from search_text(matcher, f"The name of {area.format(node.path)}", node.name)
        folders.clear()

    for node in tree.scan(skip=note_folder):
        where = well_formed(area.format(node.path))
        yield from names(node)
        try:
            if node.is_folder:
                yield Gap(where=where, why="A folder is too deep, or can't be read")
            elif node.is_link:
                yield from search_text(matcher, f"The link {where}", tree.target_of(node.path))
            elif node.is_file:
                with tree.reading(node.path) as file:
                    yield from search_file(matcher, where, blobs.chunks_of(file, os.fstat(file.fileno()).st_size))
        except FileNotFoundError:
            continue
        except OSError:
            yield Gap(where=where, why="A file can't be read")
    yield from names()
