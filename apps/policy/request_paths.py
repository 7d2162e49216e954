"""The ways in which a server can read a request's path, and matching a rule's pattern against them.

Servers differ: one takes `/a/../b` for `/b`, another takes `%2F` for a slash, and a third ignores what follows `;`.
We don't know which kind is at the other end. So a path has several **readings**, one for each kind of server.
"""

import functools
import itertools
from urllib.parse import unquote

import re2

MAX_DECODINGS = 3  # Each proxy in front of a server can decode the path once more.
ENCODED_SLASH = "\x01"  # In a reading, this stands for a slash that is part of a segment.


def readings_of(target: str) -> list[str]:
    """Return each way to read the path of a request's target. They come in the same order for every target."""
    path = target.partition("?")[0]
    readings = []
    for text in _decodings(path):
        for is_lenient, resolves_dots in itertools.product((False, True), repeat=2):
            segments = _lenient_segments(text) if is_lenient else text.split("/")[1:]
            if resolves_dots:
                readings.append(_joined(_without_dots(segments)))
                readings.append(_joined(_without_dots([each for each in segments if each])))
            else:
                readings.append(_joined(segments))
    return readings


def has_one_reading(target: str) -> bool:
    return len(set(readings_of(target))) == 1


def surely_matches(pattern: str, target: str) -> bool:
    """Return whether the path fits the pattern however the server reads it. An `allow` rule needs this."""
    pairs = set(zip(readings_of(pattern), readings_of(target), strict=True))
    return all(_compile(each).fullmatch(path) for each, path in pairs)


def may_match(pattern: str, target: str) -> bool:
    """Return whether any server could take the path for one that fits the pattern, or lies below such a path."""
    patterns = {re2.sub(r"/\**$", "", each.casefold()) for each in readings_of(pattern)}
    paths = {each.casefold() for each in readings_of(target)}
    return any(_compile(f"{each}/**").fullmatch(path) for each in patterns for path in paths)


def _decodings(path: str) -> list[str]:
    """Return the path with its segments decoded one by one, and then decoded as a whole, once and repeatedly."""
    segments = [unquote(segment).replace("/", ENCODED_SLASH) for segment in path.split("/")]
    decodings = ["/".join(segments)]
    for _ in range(MAX_DECODINGS):
        path = unquote(path)
        decodings.append(path)
    return decodings


def _lenient_segments(path: str) -> list[str]:
    """Split the path as the servers do that end it early, take `\\` for `/`, or drop a segment's parameters."""
    for ending in "?#\0":
        path = path.partition(ending)[0]
    segments = path.replace("\\", "/").split("/")[1:]
    return [segment.partition(";")[0].strip() for segment in segments]


def _without_dots(segments: list[str]) -> list[str]:
    resolved: list[str] = []
    for segment in segments:
        if segment == "..":
            resolved = resolved[:-1]
        elif segment != ".":
            resolved.append(segment)
    return resolved


def _joined(segments: list[str]) -> str:
    return "/" + "/".join(segment for segment in segments if segment)


@functools.lru_cache(maxsize=4096)
def _compile(pattern: str) -> "re2._Regexp":
    """Translate a pattern. `*` stays within a segment. `**`, and a final `*`, cover any number of segments."""
    if pattern.endswith("/**"):
        pattern = pattern.removesuffix("/**")
        ending = "(/.*)?"
    elif pattern.endswith("*"):
        pattern = pattern.rstrip("*")
        ending = ".*"
    else:
        ending = ""
    wildcards = {"/**/": "/(.*/)?", "**": ".*", "*": "[^/]*"}
    pieces = re2.split(r"(/\*\*/|\*\*|\*)", pattern)
    translated = "".join(wildcards.get(piece) or re2.escape(piece) for piece in pieces)
    return re2.compile(f"(?s){translated}{ending}")
