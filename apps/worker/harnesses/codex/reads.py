"""Answering what Codex asks about the workspace's files. Nothing is read outside it, or through a link."""

import base64
import errno
from urllib.parse import unquote, urlsplit

from apps.core.paths import relative_path
from apps.worker.harnesses.codex.connection import Json, Rpc
from apps.worker.host.lease import Lease
from sandgate_sandbox.places import WORKSPACE

METHODS = ("fs/readFile", "fs/getMetadata", "fs/readDirectory", "fs/canonicalize")
FILE_NOT_FOUND = -32004  # the error code that Codex expects
MAX_FILE_BYTES = 16 * 2**20


def path_of(uri: str) -> str:
    return unquote(urlsplit(uri).path)


def answer(lease: Lease, rpc: Rpc) -> None:
    try:
        path = relative_path(path_of(rpc.params["path"]))
        result = _look_up(lease, rpc, path)
    except ValueError:
        rpc.refuse(f"Only what is in {WORKSPACE} can be opened this way. Use a command.", FILE_NOT_FOUND)
    except FileNotFoundError:
        rpc.refuse("No such file or directory", FILE_NOT_FOUND)
    except OSError as error:
        if error.errno == errno.ELOOP:
            rpc.refuse("It is a link, or behind one")
        else:
            rpc.refuse(error.strerror or str(error))
    else:
        rpc.answer(**result)


def _look_up(lease: Lease, rpc: Rpc, path: str) -> Json:
    tree = lease.sandboxes.backend.workspace(lease.run.id, lease.run.environment.mounted).tree
    if rpc.method == "fs/readFile":
        with tree.reading(path) as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, f"It is over {MAX_FILE_BYTES >> 20} MiB")
        # A secret can't be masked here, because a patch to the file would then write the asterisks back.
        if lease.sandboxes.secrets.known.mask(data) != data:
            raise OSError(errno.EACCES, "It holds a secret from a vault, so only a command can read or change it")
        return {"dataBase64": base64.b64encode(data).decode()}
    if rpc.method == "fs/readDirectory":
        nodes = tree.children(path)
        entries = [{"fileName": each.name, "isDirectory": each.is_folder, "isFile": each.is_file} for each in nodes]
        return {"entries": entries}
    node = tree.node(path)
    if node is None and path != ".":  # the workspace itself has no node
        raise FileNotFoundError
    if rpc.method == "fs/canonicalize":
        return {"path": rpc.params["path"]}
    return {
        "isDirectory": not node or node.is_folder,
        "isFile": bool(node and node.is_file),
        "isSymlink": bool(node and node.is_link),
        "size": node.status.st_size if node else 0,
        "createdAtMs": 0,
        "modifiedAtMs": node.status.st_mtime_ns // 10**6 if node else 0,
    }
