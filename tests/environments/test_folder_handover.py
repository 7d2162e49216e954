"""A run that works directly in a folder starts only once the folder's previous run has left it."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from django.db import connection

from apps.audit.log import SYSTEM
from apps.environments.folders import add_root
from apps.runs.writer import writing
from apps.worker.host.local_host import LocalHost
from tests.environments.test_workspaces import entry
from tests.support.installation import scratch_folder
from tests.support.upstream import write_files


@pytest.fixture
def host():
    return LocalHost()


@pytest.fixture
def lease(cast, host):
    """A lease on a run that rests, and that worked directly in a folder."""
    root = scratch_folder()
    add_root(project=cast.project, path=str(root), actor=SYSTEM)
    source = write_files(root / "app", {"a": ""})
    handle = cast.owner.finish("true", workspace=[entry(source, "direct")])
    with writing(handle.id) as writer:
        return host.lend(writer)


def in_thread(work):
    def work_and_close():
        try:
            work()
        finally:
            connection.close()

    return ThreadPoolExecutor(1).submit(work_and_close)


def test_the_next_run_waits_while_the_previous_one_is_lent_for_other_work(host, lease):
    freeing = in_thread(host.free_direct_folders)
    finished_early = wait([freeing], timeout=1).done
    host.return_lease(lease)
    freeing.result(timeout=60)
    assert not finished_early
    assert host.runs == []


def test_the_next_run_waits_while_another_thread_ends_the_previous_one(host, lease, monkeypatch):
    is_killing = threading.Event()
    may_finish = threading.Event()

    def kill_slowly(run_id):
        is_killing.set()
        may_finish.wait(60)

    monkeypatch.setattr(lease.sandboxes.backend, "kill_all", kill_slowly)
    host.return_lease(lease)
    ending = in_thread(host.end_resting_runs)
    assert is_killing.wait(60)
    freeing = in_thread(host.free_direct_folders)
    finished_early = wait([freeing], timeout=1).done
    may_finish.set()
    ending.result(timeout=60)
    freeing.result(timeout=60)
    assert not finished_early
