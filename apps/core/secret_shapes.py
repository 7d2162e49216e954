"""Recognizing what looks like a secret, without knowing its value."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?s:.{0,200}?)[A-Za-z0-9+/]{40}|PuTTY-User-Key-File-\d:"
)
SHAPES = {
    "a private key": PRIVATE_KEY,
    "an AWS access key": re.compile(rb"A[KS]IA[0-9A-Z]{16}"),
    "a GitHub token": re.compile(rb"gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}"),
    "a Slack token": re.compile(rb"xox[abprs]-[A-Za-z0-9-]{10}"),
    "a Google API key": re.compile(rb"AIza[\w-]{35}"),
    "an API key": re.compile(rb"\b(?:sk[-_]|sg_|glpat-)[\w-]{20}"),
    "a JSON web token": re.compile(rb"\beyJ[\w-]{8,300}\.eyJ[\w-]{8}"),
    "a password in a URL": re.compile(rb"://[^\s/:@]{1,64}:[^\s/@]{3,128}@"),
    "a password or token": re.compile(
        rb"(?i)(?:passw(?:or)?d|secret|token|api_?key)\w{0,20}[\"']? ?[:=] ?[\"']?(?=[\w/+!@#%-]{0,64}\d)[\w/+!@#%-]{8}"
    ),
}
MAX_FINDINGS = 20
OVERLAP_BYTES = 1024
SECRET_NAMES = re.compile(
    r"\.env([._~-].*)?|.*\.env|\.envrc|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(p12|pfx|jks|keystore|ppk)"
    r"|\.netrc|\.git-credentials|\.pypirc|\.pgpass"
)
SAMPLE_ENDINGS = (".example", ".sample", ".template", ".dist")


def findings_in(chunks: Iterable[bytes]) -> list[str]:
    """Return the line and the kind of each likely secret, but never its text.

    The kinds take turns in the list, so that every kind that was found appears even if the list is cut.
    """
    first_lines: dict[str, list[int]] = {label: [] for label in SHAPES}
    last_line = dict.fromkeys(SHAPES, 0)
    total = 0
    for line, label in _matches(chunks):
        if line > last_line[label]:  # windows overlap, and a line counts once
            last_line[label] = line
            total += 1
            if len(first_lines[label]) < MAX_FINDINGS:
                first_lines[label].append(line)
    listed = []
    for index in range(MAX_FINDINGS):
        for label, lines in first_lines.items():
            if index < len(lines):
                listed.append(f"Line {lines[index]}: {label}")
    listed = listed[:MAX_FINDINGS]
    if total > len(listed):
        listed.append(f"And {total - len(listed):,} more.")
    return listed


def _matches(chunks: Iterable[bytes]) -> Iterator[tuple[int, str]]:
    """Yield the line and the label of each match. Chunks are searched with an overlap, so one can come twice."""
    tail = b""
    first_line = 1
    for chunk in chunks:
        window = tail + chunk
        for label, shape in SHAPES.items():
            line = first_line
            position = 0
            for match in shape.finditer(window):
                line += window.count(b"\n", position, match.start())
                position = match.start()
                yield line, label
        tail = window[-OVERLAP_BYTES:]
        first_line += window.count(b"\n") - tail.count(b"\n")


def is_secret_name(path: str) -> bool:
    name = PurePosixPath(path).name.lower()
    if SECRET_NAMES.fullmatch(name) and not name.endswith(SAMPLE_ENDINGS):
        return True
    return PurePosixPath(path).match(".aws/credentials")
