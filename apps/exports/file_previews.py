"""The start of a file, in a form that is safe to put on a page."""

import base64
from dataclasses import dataclass

from apps.core.text import decode, whole_characters

PREVIEW_BYTES = 256 * 1024
# Only formats that can't hold a script are shown as images. An SVG or HTML file is shown as its text.
IMAGE_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}


@dataclass(frozen=True)
class Preview:
    text: str | None = None
    image_url: str | None = None
    is_cut: bool = False


def preview_of(start: bytes) -> Preview:
    """Preview a file from its first `PREVIEW_BYTES + 1` bytes. The extra byte tells whether the file goes on.

    The preview is empty for a binary file, and for an image that is too large to show whole.
    """
    is_cut = len(start) > PREVIEW_BYTES
    if image_format := _image_format(start):
        if is_cut:
            return Preview()
        return Preview(image_url=f"data:image/{image_format};base64,{base64.b64encode(start).decode()}")
    if b"\0" in start:
        return Preview()
    text = decode(whole_characters(start[:PREVIEW_BYTES]))
    return Preview(text=text, is_cut=is_cut)


def _image_format(start: bytes) -> str | None:
    for signature, image_format in IMAGE_SIGNATURES.items():
        if start.startswith(signature):
            return image_format
    return None
