"""Programs that a git hook hands over to, such as pre-commit, and the settings that say what they run."""

import re2

from apps.worker.review.pinning.files import folders_up_from
from apps.worker.review.pinning.scope import Scope
from apps.worker.review.pinning.search import Search

# Each manager's files of settings, by the words that give the manager away in a hook
SETTINGS_FILES = {
    "pre_commit": (".pre-commit-config.yaml",),
    "pre-commit run": (".pre-commit-config.yaml",),
    "lefthook": ("lefthook*.*", ".lefthook*.*", ".lefthook/*/*"),
    "lint-staged": (".lintstagedrc*", "lint-staged.config.*", "package.json"),
}
COMMAND_SETTING = re2.compile(r"""(?m)^[\s-]*(?:entry|run):[ \t]*(?:"(.*)"|'(.*)'|([^|>\s].*))$""")


def follow_hook_managers(search: Search, scope: Scope) -> None:
    """Follow each manager that a pinned file mentions. Call this once the hooks are pinned."""
    pinned_text = _all_pinned_text(search)
    folders = dict.fromkeys(above for folder in scope.folders for above in folders_up_from(folder))
    for words, patterns in SETTINGS_FILES.items():
        if words.encode() not in pinned_text:
            continue
        for folder in folders:
            for pattern in patterns:
                for path in search.files.glob(f"{folder}/{pattern}"):
                    _follow_settings_file(search, path, scope.inside(path, [folder]))


def _all_pinned_text(search: Search) -> bytes:
    texts = [search.files.content_of(path).text for path in search.pins if search.files.is_file(path)]
    return b"\n".join(text for text in texts if text)


def _follow_settings_file(search: Search, path: str, scope: Scope) -> None:
    if not search.is_first_visit("hook manager", path):
        return
    text = search.pin_and_read(path, "says what a hook runs")
    if not text:
        return
    for double_quoted, single_quoted, unquoted in COMMAND_SETTING.findall(text):
        search.follow_shell(double_quoted or single_quoted or unquoted, scope)
    if not path.endswith("package.json"):
        search.follow_mentions(text, scope)
