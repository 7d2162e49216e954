"""A real file system that is small enough to fill."""

import contextlib
import glob
import os
import shutil
import subprocess

from tests.support.installation import scratch_folder

MIB = 2**20


class SmallDisk:
    def __init__(self, path):
        self.path = path
        self._filler = path / "someone-elses-file"
        self._kept_open = []

    @property
    def free(self):
        return shutil.disk_usage(self.path).free

    def fill(self, leaving=0):
        """Take space as another program on the machine would. Return True if there was none to take."""
        excess = self.free - leaving
        with self._filler.open("ab") as file, contextlib.suppress(OSError):  # Postgres may have taken some meanwhile
            os.posix_fallocate(file.fileno(), file.tell(), excess)
        return excess <= 0

    def keep_deleted_files(self, folder):
        """Open the files of `folder` that are deleted but still in use, so that their space stays taken."""
        for link in glob.glob("/proc/[0-9]*/fd/*"):
            with contextlib.suppress(OSError):  # it was closed meanwhile
                target = os.readlink(link)
                if target.startswith(f"{folder}/") and target.endswith(" (deleted)"):
                    self._kept_open.append(os.open(link, os.O_RDONLY))

    def make_room(self):
        while self._kept_open:
            os.close(self._kept_open.pop())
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
