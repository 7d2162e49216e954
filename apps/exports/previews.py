"""The start of a file, in a form that is safe to put on a page."""

import base64
from dataclasses import dataclass

from apps.core.text import decode, whole_characters

PREVIEW_BYTES = 256 * 1024
# Formats that can't hold a script. An SVG or HTML file is shown as its text.
IMAGES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}


@dataclass(frozen=True)
class Preview:
    text: str | None = None
    image_url: str | None = None
    is_cut: bool = False


def preview_of(start: bytes) -> Preview:
    """`start` is a byte longer than PREVIEW_BYTES if the file is."""
    is_cut = len(start) > PREVIEW_BYTES
    if kind := next((kind for magic, kind in IMAGES.items() if start.startswith(magic)), None):
        return (
            Preview() if is_cut else Preview(image_url=f"data:image/{kind};base64,{base64.b64encode(start).decode()}")
        )
    return Preview() if b"\0" in start else Preview(decode(whole_characters(start[:PREVIEW_BYTES])), is_cut=is_cut)
