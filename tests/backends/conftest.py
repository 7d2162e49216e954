import contextlib

import pytest

from apps.backends.catalog import KINDS
from tests.support.engine import IMAGE
from tests.support.executor import FLAGS, Executor


class BackendUnderTest:
    """One backend, turned on for the test's project."""

    def __init__(self, name, cast, server, undo):
        self.name = name
        self._cast = cast
        self._server = server
        self._undo = undo
        self.executors = {}
        cast.use(name, *KINDS[name].lacks, options={"image": IMAGE} if name == "docker" else {})

    def start(self, *arguments, **fields):
        options = {"backend": self.name, **fields.pop("options", {})}
        handle = self._cast.owner.start(*arguments, options=options, **fields)
        if self.name in FLAGS:
            self.executors[handle.id] = self._undo.enter_context(Executor(handle, *FLAGS[self.name]))
        return handle

    def workspace(self, handle):
        """Return the workspace's path on the machine that has it."""
        executor = self.executors.get(handle.id)
        return executor.folder / "workspace" if executor else self._server.workspace(handle.id)


@pytest.fixture
def backend_named(cast, server, request):
    def backend_named(name):
        if name == "docker":
            request.getfixturevalue("engine")
        return BackendUnderTest(name, cast, server, undo)

    with contextlib.ExitStack() as undo:
        yield backend_named
