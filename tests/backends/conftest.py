import contextlib

import pytest

from apps.backends.catalog import KINDS
from tests.support.engine import IMAGE
from tests.support.executor import FLAGS, Executor


class Site:
    """One backend, turned on for the test's project."""

    def __init__(self, name, cast, server, undo):
        self.name, self._cast, self._server, self._undo, self.executors = name, cast, server, undo, {}
        cast.use(name, *KINDS[name].lacks, options={"image": IMAGE} if name == "docker" else {})

    def start(self, *arguments, **fields):
        handle = self._cast.owner.start(
            *arguments, options={"backend": self.name, **fields.pop("options", {})}, **fields
        )
        if self.name in FLAGS:
            self.executors[handle.id] = self._undo.enter_context(Executor(handle, *FLAGS[self.name]))
        return handle

    def workspace(self, handle):
        """As the machine that has it sees it."""
        executor = self.executors.get(handle.id)
        return executor.folder / "workspace" if executor else self._server.workspace(handle.id)


@pytest.fixture
def site_of(cast, server, request):
    def site_of(name):
        if name == "docker":
            request.getfixturevalue("engine")
        return Site(name, cast, server, undo)

    with contextlib.ExitStack() as undo:
        yield site_of
