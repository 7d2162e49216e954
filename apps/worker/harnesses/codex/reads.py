"""Answering what Codex asks about the workspace's files. It reads nothing outside, and through no link."""

import base64
import errno
from urllib.parse import unquote, urlsplit

from apps.core.paths import WORKSPACE, relative_path
from apps.worker.harnesses.codex.connection import Json, Rpc
from apps.worker.host.lease import Lease

METHODS = ("fs/readFile", "fs/getMetadata", "fs/readDirectory", "fs/canonicalize")
NOT_FOUND = -32004
MAX_FILE_BYTES = 16 * 2**20


def path_of(uri: str) -> str:
    return unquote(urlsplit(uri).path)


def answer(lease: Lease, rpc: Rpc) -> None:
    try:
        result = _result(lease, rpc, relative_path(path_of(rpc.params["path"])))
    except ValueError:
        return rpc.refuse(f"Only what is in {WORKSPACE} can be opened this way. Use a command.", NOT_FOUND)
    except FileNotFoundError:
        return rpc.refuse("No such file or directory", NOT_FOUND)
    except OSError as error:
        return rpc.refuse("It is a link, or behind one" if error.errno == errno.ELOOP else error.strerror or str(error))
    return rpc.answer(**result)


def _result(lease: Lease, rpc: Rpc, path: str) -> Json:
    tree = lease.sandboxes.backend.workspace(lease.run.id, lease.run.environment.mounted).tree
    if rpc.method == "fs/readFile":
        with tree.reading(path) as file:
            if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, f"It is over {MAX_FILE_BYTES >> 20} MiB")
        # Masked, a patch to it would write the asterisks back.
        if lease.sandboxes.secrets.known.mask(data) != data:
            raise OSError(errno.EACCES, "It holds a secret from a vault, so only a command can read or change it")
        return {"dataBase64": base64.b64encode(data).decode()}
    if rpc.method == "fs/readDirectory":
        nodes = tree.children(path)
        return {
            "entries": [
                {"fileName": each.name, "isDirectory": each.is_folder, "isFile": each.is_file} for each in nodes
            ]
        }
    if (node := tree.node(path)) is None and path != ".":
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
