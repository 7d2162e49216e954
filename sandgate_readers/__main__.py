"""The process in the readers' sandbox. It takes one file after another from the socket that is its standard input."""

import io
import os
import resource
import socket
import sys
from typing import IO, Any

from sandgate_readers.parts import File
from sandgate_readers.walking import Walker
from sandgate_sandbox import frames


def main(memory_bytes: int, processes: int) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would be a copy of a run's file
    channel = socket.socket(fileno=os.dup(0))
    _close_standard_streams()

    def send(header: dict[str, Any], body: bytes) -> None:
        channel.sendall(frames.encode(header, body))

    channel.sendall(b"\0")  # this says that it is ready
    while True:
        # Each file starts with one byte, which carries its descriptor if it is too large to send.
        first_byte, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
        if not first_byte:
            return
        header, content = frames.read(channel)
        with _open(descriptors, content) as stream:
            Walker(send).read_outermost(header["reader"], File(header["name"], stream))


def _open(descriptors: list[int], content: bytes) -> IO[bytes]:
    return open(descriptors[0], "rb") if descriptors else io.BytesIO(content)


def _close_standard_streams() -> None:
    """A library's warnings can quote the file, so they must reach no log."""
    with open(os.devnull, "r+b") as nothing:
        for descriptor in (0, 1, 2):
            os.dup2(nothing.fileno(), descriptor)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
