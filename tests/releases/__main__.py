"""Makes this release's data set: `python -m tests.releases`, as root."""

import json
import os
import shutil
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.releases import answers, stored
from tests.releases.history import History
from tests.support.installation import Installation, eventually, logged_errors, scratch_folder
from tests.support.namespaces import bring_up_loopback
from tests.support.upstream import Upstream

ROOT = Path("/srv")
PRIVATE = [str(stored.CHECKOUT), sys.prefix, f"{Path.home()}/", "/tmp/sandgate-test-"]


def leave_this_machine():
    """A backup holds its worker's host name and its own folder, so both are made plain, in namespaces."""
    if "--inside" not in sys.argv:
        command = [sys.executable, "-m", __package__, "--inside"]
        os.execvp("unshare", ["unshare", "--uts", "--mount", "--net", *command])
    socket.sethostname("worker")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", ROOT], check=True)
    bring_up_loopback()
    kept = {name: os.environ[name] for name in ("PATH", "HOME")}  # no proxy, package index or model
    os.environ.clear()
    os.environ.update(kept)


def make(folder):
    upstream = Upstream()
    sandgate = Installation(ROOT / "sandgate", {"SANDGATE_EXTRA_CA_FILE": str(upstream.ca_file)})
    with sandgate:
        history = History(sandgate, upstream)
        expected = history.play()
        expected["answers"] = answers.record(history)
        eventually(lambda: not sandgate.sql("SELECT 1 FROM audit_unsequenced"))
        expected["checkpoint"] = history.officer.get("/audit/checkpoint")
        expected["evidence"] = history.officer.get(f"/runs/{history.runs['stopped'].id}/evidence")
        sandgate.cli("backup", "--data", ROOT / "data", "--keys", ROOT / "keys", "--key-days", "3650")
    assert [error for log in sandgate.data.glob("logs/*.log") for error in logged_errors(log.read_text())] == []
    for pattern, name in (("data/*", stored.DATA), ("keys/*.keys", stored.KEYS), ("keys/*.jsonl", stored.ERASURES)):
        shutil.copyfile(next(ROOT.glob(pattern)), folder / name)
    return expected


def main():
    target = stored.HERE / version("sandgate")
    if target.exists():
        sys.exit(f"{target} exists. A release's data set is never made again, so raise the version first.")
    leave_this_machine()
    expected = make(draft := scratch_folder())
    opened = stored.unseal_all(stored.restored(draft), *PRIVATE)
    (draft / stored.EXPECTED).write_text(json.dumps(expected | {"sealed": opened["counts"]}, indent=1) + "\n")
    plain = b"".join(path.read_bytes() for path in draft.iterdir())
    if leaked := opened["words"] + [word for word in PRIVATE if word.encode() in plain]:
        sys.exit(f"Nothing is stored, because the data names this machine: {leaked}")
    shutil.copytree(draft, target)
    print(f"Made {target}")


main()
