"""A push as git sends it over HTTP, and the answer with which git prints a refusal.

The body is a series of **packets**, each of which starts with its length in four hex digits. There is one for each ref,
`OLD NEW NAME`, and the first also lists the client's **capabilities**. An empty packet ends them. Then come the push
options, if the client has that capability, and last the **pack** with the objects.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

from apps.egress.blocked import Blocked
from apps.egress.models import Cause
from apps.policy.actions import PushedRef

END = b"0000"
MAX_REFS = 200
MAX_OPTIONS = 50
MAX_LIST_BYTES = 2**20  # of the commands, and of the options
MAX_PACKET_BYTES = 2**16
MAX_NAME_BYTES = 500
MAX_REASON_CHARS = 300
OBJECT_ID = rb"[0-9a-f]{40}|[0-9a-f]{64}"
COMMAND = re.compile(rb"(%b) (%b) (refs/[^\0]*)" % (OBJECT_ID, OBJECT_ID))
SHALLOW = re.compile(rb"shallow (?:%b)" % OBJECT_ID)
# These are git's own rules for a ref's name, from git-check-ref-format.
BAD_NAME = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$")
REJECTION = re.compile(rb"[0-9a-f]{4}ng refs/\S+ ([^\n]{1,%d})" % MAX_REASON_CHARS)
RESULT_TYPE = "application/x-git-receive-pack-result"
REPORT_CHANNEL = b"\x01"
MESSAGE_CHANNEL = b"\x02"


@dataclass
class Commands:
    """All of a push that comes before its pack."""

    refs: list[PushedRef] = field(default_factory=list)
    capabilities: list[bytes] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    shallow_lines: list[bytes] = field(default_factory=list)
    id_length: int = 40

    def encode(self) -> bytes:
        """Write the commands anew, so that the forge can't read them otherwise than we did."""
        none = "0" * self.id_length
        lines = [f"{ref.old or none} {ref.new or none} {ref.name}".encode() for ref in self.refs]
        lines[0] += b"\0 " + b" ".join(self.capabilities)
        encoded = _packets([*self.shallow_lines, *lines])
        if b"push-options" in self.capabilities:
            encoded += _packets(option.encode() for option in self.options)
        return encoded


def malformed(problem: str) -> Blocked:
    return Blocked(Cause.BAD_REQUEST, f"The push is malformed: {problem}")


def read_commands(body: IO[bytes], commands: Commands) -> None:
    """Fill in `commands`, and leave the body at the start of the pack. After a failure they have what could be read."""
    for packet in read_packets(body):
        line, _, capabilities = packet.removesuffix(b"\n").partition(b"\0")
        if SHALLOW.fullmatch(line) and not commands.refs:
            commands.shallow_lines.append(line)
            continue
        if line == b"push-cert":
            raise Blocked(Cause.BAD_REQUEST, "A signed push can't be judged. Push without --signed.")
        if not commands.refs:
            commands.capabilities = capabilities.split()
        commands.refs.append(_parse_command(line, commands))
    if len(commands.refs) > MAX_REFS:
        raise Blocked(Cause.LIMIT, f"A push can change {MAX_REFS} refs, and this one changes {len(commands.refs):,}.")
    if len({ref.name for ref in commands.refs}) < len(commands.refs):
        raise malformed("it names a ref twice.")
    if b"push-options" in commands.capabilities:
        commands.options = [_text(packet.removesuffix(b"\n")) for packet in read_packets(body)]
    if len(commands.options) > MAX_OPTIONS:
        raise Blocked(Cause.LIMIT, f"A push can have {MAX_OPTIONS} options.")


def read_packets(body: IO[bytes]) -> Iterator[bytes]:
    """Yield the packets up to the next empty one."""
    total = 0
    while total < MAX_LIST_BYTES:
        length = body.read(4)
        if length == END:
            return
        if not re.fullmatch(rb"[0-9a-fA-F]{4}", length) or int(length, 16) < 4:
            raise malformed("it is not in git's protocol, or is cut short.")
        size = int(length, 16) - 4
        packet = body.read(size)
        if len(packet) < size:
            raise malformed("it is cut short.")
        total += size + 4
        yield packet
    raise Blocked(Cause.LIMIT, f"Its list of refs is too long. A push can change {MAX_REFS} refs.")


def offered_capabilities(list_of_refs: bytes) -> list[bytes]:
    """Return what a server can do. It says so after a NUL, in the line of its first ref."""
    _, _, rest = list_of_refs.partition(b"\0")
    return rest.partition(b"\n")[0].split()


def refusal_report(commands: Commands, reason: str, details: str) -> bytes | None:
    """Return the answer that makes git print `! [remote rejected]` for each ref, or None if it asked for no report."""
    if not commands.refs or not {b"report-status", b"report-status-v2"} & set(commands.capabilities):
        return None
    one_line = " ".join(_printable(reason).split())[:MAX_REASON_CHARS]
    rejections = [f"ng {ref.name} {one_line}\n".encode() for ref in commands.refs]
    report = _packets([b"unpack ok\n", *rejections])
    if b"side-band-64k" not in commands.capabilities:
        return report
    messages = [MESSAGE_CHANNEL + f"{_printable(line)[:1000]}\n".encode() for line in details.splitlines()]
    pieces = [REPORT_CHANNEL + report[start : start + 1000] for start in range(0, len(report), 1000)]
    return _packets([*messages, *pieces])


def _parse_command(line: bytes, commands: Commands) -> PushedRef:
    command = COMMAND.fullmatch(line)
    if not command:
        raise malformed("a line of it is not `OLD NEW refs/NAME`.")
    old = command[1].decode()
    new = command[2].decode()
    name = _text(command[3])
    if not commands.refs:
        commands.id_length = len(old)
    if {len(old), len(new)} != {commands.id_length} or old == new:
        raise malformed("the ids of a ref are equal, or differ in length.")
    if BAD_NAME.search(name) or len(command[3]) > MAX_NAME_BYTES:
        raise malformed("a ref's name is not valid.")
    return PushedRef(name=name, old=old if old.strip("0") else None, new=new if new.strip("0") else None)


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise malformed("a ref's name or an option is not UTF-8.") from None


def _printable(text: str) -> str:
    """A reviewer's reason goes to a terminal, where control characters would act."""
    return "".join(char if char.isprintable() else " " for char in text)


def _packets(lines: Iterable[bytes]) -> bytes:
    return b"".join(b"%04x%b" % (len(line) + 4, line) for line in lines) + END
