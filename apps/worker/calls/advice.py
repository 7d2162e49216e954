"""Telling the model when the boundary is the likely cause of a command's trouble, since programs say so badly."""

import posixpath
import re

from apps.policy.actions import ActionKind
from apps.policy.shell.scripts import read_script
from apps.worker.calls.process import Process
from sandgate_sandbox.places import HOME

GIT_IS_PROTECTED = (
    "Hint: {what} is read-only for this command. So git can't commit, stash or change a setting there, such as an "
    "upstream or the hooks' path, and may not say that it failed. Only such a step needs an escalation."
)
HOME_IS_MISSING = (
    "Hint: an escalated command doesn't have your home folder, so it lacks what you installed with pip or `npm -g`. "
    "Install such a tool in the workspace, as in a virtual environment, and put that on the command's PATH."
)
GIT_WRITERS = (
    *("add", "am", "checkout", "cherry-pick", "commit", "fetch", "merge", "mv", "pull", "rebase", "reset", "restore"),
    *("revert", "rm", "switch"),
)
REFUSED_WRITE = re.compile(r"\.git/[^\n]{0,300}(?:Read-only file system|Operation not permitted)|could not lock config")
MISSING_PROGRAM = re.compile(rf"not found|No module named|Cannot find module|{HOME}/")


def advice_for(process: Process, output: str, *, is_read_only: bool) -> str:
    """Return the advice, or "". `output` is what the model is about to read, and `is_read_only` the run's mode."""
    action = process.action
    if action.kind is not ActionKind.COMMAND:
        return ""
    if action.escalated:
        return HOME_IS_MISSING if process.exit_code and MISSING_PROGRAM.search(output) else ""
    protected = [path for path in process.sandbox.protected if posixpath.basename(path) == ".git"]
    if not protected and not is_read_only:
        return ""
    if not REFUSED_WRITE.search(output) and not _may_have_failed_to_write(process):
        return ""
    return GIT_IS_PROTECTED.format(what="the workspace" if is_read_only else " and ".join(protected[:3]))


def _may_have_failed_to_write(process: Process) -> bool:
    if process.exit_code is None or "git" not in process.action.script:
        return False
    for command in read_script(process.action.script).commands:
        words = [word.basename.text for word in command[:3]]
        if words[0] != "git" or len(words) < 2:
            continue
        # A stash can fail without a word, and a later command of the script then hides its exit code too.
        if words[1] == "stash" and words[2:] not in (["list"], ["show"]):
            return True
        if words[1] in GIT_WRITERS and process.exit_code:
            return True
    return False
