"""What making and sending a commit share: running a job in a scratch repository, and a few questions to git."""

import concurrent.futures
import contextlib
import tempfile
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import IO, Any, TypeVar

from django.conf import settings
from django.db import connection

from apps.core.errors import Conflict
from apps.egress.blocked import Blocked
from apps.egress.gateway import egress_thread
from apps.egress.git import history
from apps.egress.git.scratch import GitFailed, ScratchRepository
from apps.pull_requests.forge_http import ForgeProblem

T = TypeVar("T")
CHECK_SECONDS = 0.25


def run_job(job: Coroutine[Any, Any, T], keep_going: Callable[[], None]) -> T:
    """Return the job's result. If `keep_going` raises, as after a stop, the job's git is killed."""
    future = egress_thread.submit(job)
    try:
        while True:
            connection.close()  # a slow forge must not hold a connection to Postgres
            if concurrent.futures.wait([future], CHECK_SECONDS).done:
                return future.result()
            keep_going()
    except Blocked as blocked:
        raise ForgeProblem.of(blocked) from None
    except GitFailed as error:
        raise Conflict(f"git failed: {error}") from None
    finally:
        future.cancel()


@contextlib.contextmanager
def pack_file(content: Iterable[bytes] = ()) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile(dir=settings.DATA.temporary) as file:
        file.writelines(content)
        file.seek(0)
        yield file


async def tree_of(repository: ScratchRepository, commit: str) -> str:
    [tree] = await repository.lines("log", "-1", "--format=%T", commit, "--")
    return tree


async def newest_among(repository: ScratchRepository, candidates: list[str], tip: str) -> str | None:
    """Return the first of the candidates that is in the history of `tip`."""
    recent = set(await repository.lines("rev-list", tip, "--"))
    if found := next((commit for commit in candidates if commit in recent), None):
        return found
    whole = set(await history.commits_between(repository, [], tip))  # this fetches the rest
    return next((commit for commit in candidates if commit in whole), None)


async def is_in_history(repository: ScratchRepository, commit: str, tip: str) -> bool:
    return await newest_among(repository, [commit], tip) is not None
