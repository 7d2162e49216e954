"""All the pins of one command, with the texts that a reviewer is shown."""

import re
from collections.abc import Mapping

import re2

from apps.core.secret_shapes import is_secret_name
from apps.policy.actions import Action, Pin
from apps.policy.shell.named_files import named_paths
from apps.worker.review.pinning import git, just, make, package_managers
from apps.worker.review.pinning.files import SandboxFiles
from apps.worker.review.pinning.scope import Scope
from apps.worker.review.pinning.search import Follower, Search
from sandgate_sandbox.places import WORKSPACE

MAX_ALL_TEXT_BYTES = 500_000
MAX_ALL_TEXT_LINES = 20_000  # a page takes long to draw very many short ones
VIA_SETTINGS = (git.VIA_CONFIG, package_managers.VIA_PACKAGE_MANAGER)  # the files that were found so can hold logins
FOLLOWERS: dict[str, Follower] = {
    "git": git.follow,
    "just": just.follow,
    **dict.fromkeys(("make", "gmake"), make.follow),
    **dict.fromkeys(("npm", "yarn", "yarnpkg", "pnpm", "bun"), package_managers.follow),
    **dict.fromkeys(("npx", "pnpx", "bunx"), package_managers.follow_npx),
}
# This matches the user and password in a URL, or the plain value of a setting that holds a login.
LOGIN = re2.compile(
    rb"(?im)(://)[\w.%:+~=-]+(@)"
    rb'|((?:_auth\w*|password|pass|token|npmAuth\w+|extraheader)"?[ \t]*[=:][ \t]*"?)[\w .:+/=~-]+("?\r?$)'
)


def pins_of(action: Action, files: SandboxFiles, environment: Mapping[str, str]) -> tuple[list[Pin], dict[str, bytes]]:
    """Return the pins of the files that the command runs or names, with its gaps, and the files' texts by path."""
    workdir = action.workdir or WORKSPACE
    variables = {name: (value,) for name, value in environment.items()}
    search = Search(files, FOLLOWERS, shares_scratch=not action.escalated)
    search.run(action.script, Scope((files.resolve(workdir).path,), variables))

    # What the command runs comes first, so that a bulk of data which it only names can't use up the room for texts.
    pins = dict(search.pins)
    for name in named_paths(action.script, workdir):
        path = f"{WORKSPACE}/{name}"
        if path in pins or files.normalize(path) != path:
            continue
        if pin := files.make_pin(path):
            pins[path] = pin
    texts = _texts_that_fit(pins, files)
    return sorted([*pins.values(), *search.gap_pins], key=lambda pin: (pin.path, pin.gap)), texts


def _texts_that_fit(pins: dict[str, Pin], files: SandboxFiles) -> dict[str, bytes]:
    texts = {}
    bytes_left = MAX_ALL_TEXT_BYTES
    lines_left = MAX_ALL_TEXT_LINES
    for path, pin in pins.items():
        text = _shown_text(path, pin, files)
        if text is not None and len(text) <= bytes_left and text.count(b"\n") <= lines_left:
            texts[pin.path] = text
            bytes_left -= len(text)
            lines_left -= text.count(b"\n")
    return texts


def _shown_text(path: str, pin: Pin, files: SandboxFiles) -> bytes | None:
    """Keep out the logins in a file that the command doesn't name: nobody asked to send it to reviewers or a model."""
    if not files.is_file(path) or (pin.via and is_secret_name(path)):
        return None
    text = files.content_of(path).text
    if text and pin.via.startswith(VIA_SETTINGS) and not path.endswith("/package.json"):
        return LOGIN.sub(_hide_login, text)
    return text


def _hide_login(login: re.Match[bytes]) -> bytes:
    before = login[1] or login[3]
    after = login[2] or login[4]
    return before + b"[hidden]" + after
