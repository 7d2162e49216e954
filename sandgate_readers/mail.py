"""Reading mail: one message with its headers and attachments, or a mailbox of them."""

import contextlib
import email
import email.errors
import email.header
import mailbox
import re
from collections.abc import Iterator
from email.message import Message

from sandgate_readers import formats
from sandgate_readers.parts import File, Inner, Part, Raw, Text, Unread

KNOWN_ENCODINGS = ("", "7bit", "8bit", "binary", "base64", "quoted-printable", "x-uuencode", "uuencode")
# With any other defect, the parser still keeps all of the message's text.
LOSING_DEFECTS = (
    email.errors.InvalidBase64CharactersDefect,
    email.errors.InvalidBase64LengthDefect,
    email.errors.StartBoundaryNotFoundDefect,
    email.errors.NoBoundaryInMultipartDefect,
    email.errors.FirstHeaderLineIsContinuationDefect,
    email.errors.InvalidHeaderDefect,
    email.errors.MisplacedEnvelopeHeaderDefect,
)


def read_mailbox(file: File) -> Iterator[Part]:
    with file.on_disk() as path, contextlib.closing(mailbox.mbox(path, create=False)) as box:
        for number, key in enumerate(box.iterkeys(), start=1):
            separator, _, message = box.get_bytes(key, from_=True).partition(b"\n")
            yield Inner(f"message {number}", "", [message])
            yield Raw(f"message {number}", [separator])


def read_message(file: File) -> Iterator[Part]:
    content = file.stream.read()
    before = re.match(formats.BEFORE_MAIL, content)
    assert before
    if before[1]:
        yield Raw("", [before[1]])
    # The default policy keeps headers as they are written. The newer ones are slow, and drop what is malformed.
    message = email.message_from_bytes(content[before.end() :])
    yield from _parts_of(message, "")
    if any(_has_lost_something(part) for part in message.walk()):
        yield Unread("", "A mail is malformed, and was searched only in part")
        yield Raw("", [content])


def _parts_of(message: Message, within: str) -> Iterator[Part]:
    """`within` is "" for the message itself, and otherwise says which attached message this is in."""
    for name, value in message.raw_items():
        yield from _header(f"the header {name}{within}", name, str(value))
    for text in (message.get_unixfrom(), message.preamble, message.epilogue):
        if text and text.strip():
            yield Raw(f"the text around the parts{within}", [_as_written(text)])
    if not message.is_multipart():
        yield from _body(message, within)
        return
    if message.get_content_maintype() == "message":
        within = f" of an attached message{within}"
    for part in message.get_payload():
        assert isinstance(part, Message)
        yield from _parts_of(part, within)


def _header(place: str, name: str, value: str) -> Iterator[Part]:
    if not value.isascii():  # bytes in an encoding that nothing declares
        yield Raw(place, [_as_written(value)])
    yield Text(place, f"{name}: {_decoded(value)}")


def _decoded(header: str) -> str:
    try:
        return str(email.header.make_header(email.header.decode_header(header)))
    except (LookupError, ValueError, email.errors.MessageError):  # the search undoes such escapes too
        return header


def _body(message: Message, within: str) -> Iterator[Part]:
    if "Content-Transfer-Encoding" in message:  # with a space around its value, the parser would decode nothing
        message.replace_header("Content-Transfer-Encoding", _transfer_encoding(message))
    content = message.get_payload(decode=True)
    assert isinstance(content, bytes)
    name = _decoded(message.get_filename(""))
    unnamed = "the body" if message.get_content_maintype() in ("text", "multipart") else "an attachment"
    place = f"the attachment {name}{within}" if name else f"{unnamed}{within}"
    if not name and message.get_content_type() == "text/html":
        name = "body.html"
    yield Inner(place, name, [content])
    # Mail often declares the wrong character set, so the bytes above were searched in every likely one.
    charset = message.get_content_charset("utf-8")
    if message.get_content_maintype() == "text" and charset not in ("utf-8", "us-ascii"):
        with contextlib.suppress(LookupError):
            yield Text(place, content.decode(charset, errors="replace"))


def _has_lost_something(part: Message) -> bool:
    if _transfer_encoding(part) not in KNOWN_ENCODINGS:
        return True
    return any(isinstance(defect, LOSING_DEFECTS) for defect in part.defects)


def _transfer_encoding(part: Message) -> str:
    return str(part.get("Content-Transfer-Encoding", "")).strip().lower()


def _as_written(text: str) -> bytes:
    return text.encode("ascii", errors="surrogateescape")
