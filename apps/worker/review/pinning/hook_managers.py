"""Programs that a git hook hands over to, and the settings that say what they run."""

import re2

from apps.worker.review.pinning.files import folders_up_from
from apps.worker.review.pinning.search import Place, Search

# By a word in the hook
SETTINGS = {
    "pre_commit": (".pre-commit-config.yaml",),
    "pre-commit run": (".pre-commit-config.yaml",),
    "lefthook": ("lefthook*.*", ".lefthook*.*", ".lefthook/*/*"),
    "lint-staged": (".lintstagedrc*", "lint-staged.config.*", "package.json"),
}
COMMAND = re2.compile(r"""(?m)^[\s-]*(?:entry|run):[ \t]*(?:"(.*)"|'(.*)'|([^|>\s].*))$""")


def follow_managers(search: Search, place: Place) -> None:
    """Call this once the hooks are pinned."""
    texts = [search.files.content(search.files.find(path)).text for path in search.pins if search.files.is_file(path)]
    scripts = b"\n".join(filter(None, texts))
    for word, patterns in SETTINGS.items():
        if word.encode() not in scripts:
            continue
        for folder in dict.fromkeys(above for each in place.folders for above in folders_up_from(each)):
            for path in (each for pattern in patterns for each in search.files.matching(f"{folder}/{pattern}")):
                if search.is_new("hook manager", path) and (text := search.read(path, "says what a hook runs")):
                    inside = place.inside(path, [folder])
                    for found in COMMAND.findall(text):
                        search.shell("".join(found), inside)
                    if not path.endswith("package.json"):
                        search.mentions(text, inside)
