"""Judging a push at the proxy, whichever program sends it.

1. **Read** all of it. None of it goes to the forge yet.
2. **Check** that the forge takes its login, and that its refs are where the push expects them.
3. **Examine** it in a scratch repository, to learn what it would do.
4. **Judge** it. If it asks, it waits here, and after an approval step 2 is repeated.
5. **Send** it on, with its commands written anew from what was judged.

A refusal at any step is answered in git's own protocol, so that git prints the reason beside each ref.
"""

import asyncio
import contextlib
import gzip
import zlib
from typing import IO, NoReturn

import anyio
import httpx2

from apps.approvals.shapes import PinnedFiles
from apps.core.host_names import authority
from apps.core.text import decode
from apps.egress import outbound, request_kinds
from apps.egress.blocked import Answer, Blocked, RequestRefused
from apps.egress.git import history, packs, wire
from apps.egress.git.description import PushDescription, describe_push
from apps.egress.git.history import RemoteRefs
from apps.egress.git.remote import Remote
from apps.egress.git.scratch import GitFailed, ScratchRepository, scratch_repository
from apps.egress.headers import header_value, without_headers
from apps.egress.http_relay import Request
from apps.egress.models import Cause
from apps.egress.request_body import new_spool, pieces_of, require_within_limit
from apps.egress.request_gate import ReadConnection, require_short_target
from apps.egress.request_kinds import PUSH_SERVICE
from apps.egress.request_records import NeedsContents
from apps.egress.streams import first_of
from apps.policy import forges
from apps.policy.actions import ActionKind
from apps.policy.request_paths import has_one_reading

PUSH_TYPE = f"application/x-{PUSH_SERVICE}-request"
DEFAULT_PORTS = {"http": 80, "https": 443}
FORGE_SECONDS = 60
# A push's other headers are taken to be its login, and go with Sandgate's own requests to the repository.
PROTOCOL_HEADERS = (
    *(b"host", b"user-agent", b"accept", b"accept-encoding", b"accept-language", b"connection", b"git-protocol"),
    *(b"content-type", b"content-length", b"content-encoding", b"transfer-encoding", b"expect", b"upgrade"),
)
ASK_FOR_LOGIN = Answer(401, "Unauthorized", b"", headers=[("WWW-Authenticate", 'Basic realm="git"')])


class PushGate:
    def __init__(self, connection: ReadConnection, request: Request) -> None:
        self._connection = connection
        self._request = request
        self._commands = wire.Commands()
        self._row = connection.new_row(request)
        self._end_of_report = b""
        destination = connection.action.destination
        port = None if destination.port == DEFAULT_PORTS[connection.scheme] else destination.port
        path = (self._row.action.path or "").removesuffix(f"/{PUSH_SERVICE}")
        self._url = f"{connection.scheme}://{authority(destination.host, port)}{path}"

    async def admit(self) -> None:
        """Return once the push may go to the forge. Raise RequestRefused if it may not."""
        try:
            pack = await self._read()
            if self._commands.refs:
                await self._examine_and_judge(pack)
            else:
                await self._admit_probe()
            self._request.headers = without_headers(self._request.headers, b"content-encoding", b"upgrade")
            await self._connection.release(self._request, self._row)
            self._request.on_data = self._watch_report
        except Blocked as blocked:
            await self._refuse(blocked)

    async def _read(self) -> IO[bytes]:
        """Read the commands, and return the pack, which is now all that is left of the request's body."""
        await self._require_plain_request()
        body = self._request.body
        try:
            whole = await body.read_whole()
        except Blocked:
            with contextlib.suppress(Blocked):  # The refusal names the refs, if they can be read.
                wire.read_commands(body.start(), self._commands)
            raise
        is_gzip = bool(header_value(self._request.headers, b"content-encoding"))
        async with self._connection.control.push_lock:  # Until it is replaced, what it unpacks to isn't counted.
            pack = await asyncio.to_thread(_split, whole, self._commands, is_gzip=is_gzip)
            body.replace_with(pack)
        return pack

    async def _require_plain_request(self) -> None:
        """Refuse a push that git wouldn't send so. The forge might change another repository than we examine."""
        require_short_target(self._request)
        target = request_kinds.target_of(self._request)
        is_plain_path = target.endswith(f"/{PUSH_SERVICE}") and "?" not in target and has_one_reading(target)
        if not is_plain_path or forges.is_api(self._row.action.destination.host, target):
            raise wire.malformed(f"its path must be that of a repository, followed by /{PUSH_SERVICE}.")
        is_push_type = header_value(self._request.headers, b"content-type") == PUSH_TYPE.encode()
        if self._request.method != b"POST" or not is_push_type or await request_kinds.other_methods(self._request):
            raise wire.malformed(f"it must be a POST of the type {PUSH_TYPE}.")
        if header_value(self._request.headers, b"content-encoding") not in (b"", b"gzip", b"x-gzip"):
            raise wire.malformed("it is compressed with something other than gzip.")

    async def _admit_probe(self) -> None:
        """Before a large push, git sends an empty one to see if it must log in."""
        self._request.body.prefix = wire.END
        self._row.action = self._row.action.model_copy(update={"is_read": True})
        self._row.is_git = True
        await self._connection.admit(self._row, PinnedFiles())

    async def _examine_and_judge(self, pack: IO[bytes]) -> None:
        self._name_refs_in_row()
        with contextlib.suppress(NeedsContents):  # If a rule denies it, not even our own requests may go there.
            await self._connection.admit(self._row, contents=None)
        description = await first_of(self._examine(pack), self._raise_if_client_leaves())
        self._row.action = self._row.action.model_copy(update=description.action_fields())
        await self._connection.admit(self._row, PinnedFiles(pushed=description.contents), on_approval=self._check_again)
        self._request.body.prefix = self._commands.encode()

    async def _examine(self, pack: IO[bytes]) -> PushDescription:
        connection = self._connection
        remote = await self._log_in()
        await self._make_atomic(remote)
        secrets = await connection.control.query_in_order(connection.records.load_secrets)
        refs = self._commands.refs
        try:
            async with connection.control.push_lock, scratch_repository(remote, self._commands.id_length) as repository:
                remote_refs = await self._check_refs(repository)
                # A thin pack needs what these lead to, and an old server can't send single files.
                await history.fetch_commits(repository, filter(None, [remote_refs.default_id, *(r.old for r in refs)]))
                tips = [ref.new for ref in refs if ref.new]
                pack.seek(0)
                new_commits = await packs.take_pack(repository, pack, tips) if tips else []
                return await describe_push(repository, refs, remote_refs, new_commits, secrets)
        except GitFailed as error:
            raise Blocked(Cause.BAD_REQUEST, f"The push can't be examined: {error}") from None

    async def _check_again(self) -> None:
        """Keep an approval from being spent on a push that would fail, so that it is still there for a retry."""
        remote = await self._log_in()
        try:
            async with scratch_repository(remote, self._commands.id_length) as repository:
                await self._check_refs(repository)
        except GitFailed as error:
            raise Blocked(Cause.BAD_RESPONSE, f"The forge's refs can't be read: {error}") from None

    async def _log_in(self) -> Remote:
        """Return the repository with the push's own login, once the forge has taken an empty push with that."""
        headers, _ = await self._connection.with_secrets(without_headers(self._request.headers, *PROTOCOL_HEADERS))
        remote = Remote(self._url, headers, self._connection.connect)
        probe_headers = [*headers, (b"Content-Type", PUSH_TYPE.encode())]
        probe = httpx2.Request("POST", f"{self._url}/{PUSH_SERVICE}", headers=probe_headers, content=wire.END)
        status, _ = await _start_of_answer(probe, remote)
        if status == 401 and not header_value(headers, b"authorization"):
            raise RequestRefused(ASK_FOR_LOGIN)  # git then sends the push again, with one.
        if problem := remote.problem_with(status):
            raise problem
        return remote

    async def _make_atomic(self, remote: Remote) -> None:
        """Have the forge change all the refs or none. It could refuse just one, such as a protected branch."""
        capabilities = self._commands.capabilities
        if len(self._commands.refs) == 1 or b"atomic" in capabilities:
            return
        offer = httpx2.Request("GET", f"{self._url}/info/refs?service={PUSH_SERVICE}", headers=remote.headers)
        _, start = await _start_of_answer(offer, remote)
        if b"atomic" not in wire.offered_capabilities(start):
            raise Blocked(Cause.BAD_REQUEST, "This forge can't change several refs as one. Push them one at a time.")
        capabilities.append(b"atomic")

    async def _check_refs(self, repository: ScratchRepository) -> RemoteRefs:
        remote_refs = await history.read_remote_refs(repository, [ref.name for ref in self._commands.refs])
        for ref in self._commands.refs:
            if target := remote_refs.aliases.get(ref.name):
                raise Blocked(Cause.BAD_REQUEST, f"On the forge, {ref.short_name} stands for {target}. Push to that.")
            actual = remote_refs.ids.get(ref.name)
            if actual != ref.old:
                now = f"is now at {actual[:10]}" if actual else "no longer exists"
                raise Blocked(Cause.MOVED, f"On the forge, {ref.short_name} {now}. Fetch it, and push again.")
        return remote_refs

    async def _watch_report(self, piece: bytes) -> None:
        text = self._end_of_report + piece
        self._end_of_report = text[-wire.MAX_PACKET_BYTES :]
        rejection = wire.REJECTION.search(text)
        if rejection and self._row.cause != Cause.DECLINED:
            reason = decode(self._request.secrets.mask(rejection[1]))
            await self._connection.control.query_in_order(self._connection.records.record_declined, self._row, reason)

    async def _raise_if_client_leaves(self) -> NoReturn:
        await self._connection.client.wait_for_disconnect()
        raise anyio.EndOfStream

    def _name_refs_in_row(self) -> None:
        fields = {
            "kind": ActionKind.PUSH,
            "repository": self._url,
            "refs": self._commands.refs[: wire.MAX_REFS],
            "push_options": self._commands.options[: wire.MAX_OPTIONS],
        }
        self._row.action = self._row.action.model_copy(update=fields)
        self._row.is_git = True

    async def _refuse(self, blocked: Blocked) -> NoReturn:
        if self._commands.refs and self._row.action.kind is not ActionKind.PUSH:
            self._name_refs_in_row()
        await self._connection.record_blocked(self._row, blocked)
        await self._request.body.discard_rest()  # git reads no answer until it has sent everything.
        details = f"Sandgate did not send this push, and the forge is unchanged.\n{blocked.because}\n{blocked.remedy}"
        report = wire.refusal_report(self._commands, f"Sandgate: {blocked.because}", details)
        if report is None:
            raise RequestRefused(blocked.as_answer("send this push"))
        raise RequestRefused(Answer(200, "OK", report, content_type=wire.RESULT_TYPE))


def _split(body: IO[bytes], commands: wire.Commands, *, is_gzip: bool) -> IO[bytes]:
    """Read the commands, and return a file with the pack. Only a push that gives a ref an id has one."""
    source: IO[bytes] = gzip.GzipFile(fileobj=body, mode="rb") if is_gzip else body  # type: ignore[assignment]
    pack = new_spool()
    try:
        wire.read_commands(source, commands)
        if any(ref.new for ref in commands.refs):
            for piece in pieces_of(source):
                require_within_limit(pack.tell() + len(piece))
                pack.write(piece)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        pack.close()
        raise wire.malformed("it is not valid gzip.") from None
    except BaseException:
        pack.close()
        raise
    return pack


async def _start_of_answer(request: httpx2.Request, remote: Remote) -> tuple[int, bytes]:
    """Send a request to the forge, and return the status and the first part of the body."""
    start = b""
    try:
        async with asyncio.timeout(FORGE_SECONDS):
            response = await outbound.send(request, remote.connect)
            async with contextlib.aclosing(response):
                async for piece in response.aiter_raw():
                    start += piece
                    if len(start) > wire.MAX_PACKET_BYTES:
                        break
    except TimeoutError:
        raise Blocked(Cause.UNREACHABLE, f"The forge did not answer within {FORGE_SECONDS} seconds.") from None
    return response.status_code, start
