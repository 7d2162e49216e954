"""All the pins of one command, with the text that a reviewer is shown."""

from collections.abc import Mapping

import re2

from apps.core.paths import WORKSPACE
from apps.core.secret_shapes import is_secret_name
from apps.policy.actions import Action, Pin
from apps.policy.shell.named_files import named_paths
from apps.worker.review.pinning import git, just, make, packages
from apps.worker.review.pinning.files import SandboxFiles
from apps.worker.review.pinning.search import Follower, Place, Search

MAX_ALL_TEXT_BYTES = 500_000
MAX_ALL_TEXT_LINES = 20_000  # a page takes long to draw very many short ones
SETTINGS = (git.CONFIG, packages.VIA)  # how the pins of files that can hold logins are described
FOLLOWERS: dict[str, Follower] = {
    "git": git.follow,
    "just": just.follow,
    **dict.fromkeys(("make", "gmake"), make.follow),
    **dict.fromkeys(("npm", "yarn", "yarnpkg", "pnpm", "bun"), packages.follow),
    **dict.fromkeys(("npx", "pnpx", "bunx"), packages.follow_npx),
}
# The user and password in a URL, and the plain value of a setting that holds a login
LOGIN = re2.compile(
    rb"(?im)(://)[\w.%:+~=-]+(@)"
    rb'|((?:_auth\w*|password|pass|token|npmAuth\w+|extraheader)"?[ \t]*[=:][ \t]*"?)[\w .:+/=~-]+("?\r?$)'
)


def pins_of(action: Action, files: SandboxFiles, environment: Mapping[str, str]) -> tuple[list[Pin], dict[str, bytes]]:
    """Returns the pins, and their texts by path. Among the texts, what it runs comes before any bulk of data."""
    workdir = action.workdir or WORKSPACE
    search = Search(files, FOLLOWERS, shares_scratch=not action.escalated)
    variables = {name: (value,) for name, value in environment.items()}
    search.follow_command(action.script, Place((files.find(workdir).path,), variables))
    named = [f"{WORKSPACE}/{path}" for path in named_paths(action.script, workdir)]
    others = {path: files.pin(path) for path in named if path not in search.pins and files.plain(path) == path}
    pins = {path: pin for path, pin in (search.pins | others).items() if pin}

    texts = {}
    bytes_left = MAX_ALL_TEXT_BYTES
    lines_left = MAX_ALL_TEXT_LINES
    for path, pin in pins.items():
        text = _shown_text(path, pin, files)
        if text is not None and len(text) <= bytes_left and text.count(b"\n") <= lines_left:
            texts[pin.path] = text
            bytes_left -= len(text)
            lines_left -= text.count(b"\n")
    return sorted([*pins.values(), *search.gaps], key=lambda pin: (pin.path, pin.gap)), texts


def _shown_text(path: str, pin: Pin, files: SandboxFiles) -> bytes | None:
    """Nobody asked to send a file that the command doesn't name to reviewers or a model, so its logins stay out."""
    if not files.is_file(path) or (pin.via and is_secret_name(path)):
        return None
    text = files.content(files.find(path)).text
    if text and pin.via.startswith(SETTINGS) and not path.endswith("/package.json"):
        return LOGIN.sub(lambda found: (found[1] or found[3]) + b"[hidden]" + (found[2] or found[4]), text)
    return text
