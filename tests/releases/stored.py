"""A release's data set: a backup, and a JSON file of what it holds. Its keys, tokens and passwords are throwaway."""

import json
import shutil
from pathlib import Path

from tests.support.installation import Installation, scratch_folder

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
DATA, KEYS, ERASURES, EXPECTED = "backup.data", "backup.keys", "erasures.jsonl", "expected.json"


def releases():
    return sorted(path.parent for path in HERE.glob(f"*/{EXPECTED}"))


def restored(folder, **variables):
    """From a copy, because an installation prunes and scrubs the folder that its keys came from."""
    copy = shutil.copytree(folder, scratch_folder() / "backup")
    sandgate = Installation(environment={"PYTHONPATH": str(CHECKOUT), **variables})
    sandgate.cli("restore", "--data", copy / DATA, "--keys", copy / KEYS)
    return sandgate


def unseal_all(sandgate, *words):
    code = "from tests.releases.unsealing import main; main()"
    return json.loads(sandgate.cli("shell", "--no-imports", "--command", code, stdin=" ".join(words)))
