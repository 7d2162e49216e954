"""A real file system that is small enough to fill."""

import contextlib
import os
import shutil
import subprocess

from tests.support.installation import scratch_folder

MIB = 2**20


class SmallDisk:
    def __init__(self, path):
        self.path = path
        self._filler = path / "someone-elses-file"

    @property
    def free(self):
        return shutil.disk_usage(self.path).free

    def fill(self, leaving=0):
        """Take space as another program on the machine would. Return True if there was none to take."""
        excess = self.free - leaving
        with self._filler.open("ab") as file, contextlib.suppress(OSError):  # Postgres may have taken some meanwhile
            os.posix_fallocate(file.fileno(), file.tell(), excess)
        return excess <= 0

    def make_room(self):
        self._filler.unlink(missing_ok=True)


@contextlib.contextmanager
def small_disk(options="size=400m"):
    path = scratch_folder() / "disk"
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"{options},mode=755", "tmpfs", path], check=True)
    try:
        yield SmallDisk(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
