"""A session's commands and terminals."""

import math
import re
import shlex
import time
from pathlib import Path
from typing import Any

from agents.sandbox.errors import ExecTimeoutError, PtySessionNotFoundError
from agents.sandbox.session.pty_types import PtyExecUpdate, clamp_pty_yield_time_ms, resolve_pty_write_yield_time_ms
from agents.sandbox.types import ExecResult

from sandgate_client.agents.driver import Call
from sandgate_client.agents.escalation import JUSTIFICATION
from sandgate_client.agents.files import FileOperations, exit_code_of
from sandgate_client.agents.manifests import WORKSPACE

# The SDK puts this before a command that has a working folder.
CD_PREFIX = re.compile(r"cd (/[\w./-]*|'/[^']*') \|\| exit\n")
MAX_OUTPUT_TOKENS = 60_000
FIRST_WAIT_SECONDS = 10


class CommandOperations(FileOperations):
    """The part of `SandgateSession` that runs commands."""

    _terminals: dict[int, Call]  # the commands that still run, by their session id

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: Any = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        if yield_time_s is None:
            yield_time_s = FIRST_WAIT_SECONDS
        wait_ms = clamp_pty_yield_time_ms(int(yield_time_s * 1000))
        arguments = _command_arguments(self._prepare_exec_command(*command, shell=shell, user=user))
        call = await self._send_call(
            "exec_command", **arguments, tty=tty, yield_time_ms=wait_ms, max_output_tokens=max_output_tokens
        )
        if call.session_id:
            self._terminals[call.session_id] = call
        return _terminal_update(call, call.session_id)

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> PtyExecUpdate:
        if session_id not in self._terminals:
            raise PtySessionNotFoundError(session_id=session_id)
        asked_ms = int((yield_time_s or 0) * 1000)
        wait_ms = resolve_pty_write_yield_time_ms(yield_time_ms=asked_ms, input_empty=not chars)
        call = await self._send_call(
            "write_stdin",
            session_id=session_id,
            chars=chars,
            yield_time_ms=wait_ms,
            max_output_tokens=max_output_tokens,
        )
        open_session_id = call.session_id if call.status == "completed" else session_id  # refused input ends nothing
        if open_session_id is None:
            del self._terminals[session_id]
        return _terminal_update(call, open_session_id)

    async def pty_terminate_all(self) -> None:
        while self._terminals:
            _, call = self._terminals.popitem()
            await self.driver.kill(call)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        """Run a command to its end. The time that a reviewer takes doesn't count towards `timeout`."""
        argv = [str(part) for part in command]
        if _is_sdks_chmod(argv):
            return await self._set_mode(argv[2], int(argv[1], 8))
        allowed_seconds = timeout or math.inf
        first_wait = min(allowed_seconds, FIRST_WAIT_SECONDS)
        call = await self._send_call(
            "exec_command",
            **_command_arguments(argv),
            yield_time_ms=first_wait * 1000,
            max_output_tokens=MAX_OUTPUT_TOKENS,
        )
        ended_at_once = not call.session_id
        call = await self._wait_for_exit(call, allowed_seconds - first_wait)
        if call.session_id:
            await self.driver.kill(call)
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        if ended_at_once and _has_exact_output(call):
            output = call.output.encode()
        else:
            reply = await self.driver.request("GET", f"/tool-calls/{call.id}/output")
            output = reply.content
        remarks = call.remarks if ended_at_once else call.note
        return ExecResult(stdout=output, stderr=remarks.encode(), exit_code=exit_code_of(call))

    async def _wait_for_exit(self, call: Call, seconds: float) -> Call:
        """Return the call once its command has ended, or after `seconds` if it still runs."""
        deadline = time.monotonic() + seconds
        while call.session_id:
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                break
            call = await self.driver.progress(call, seconds_left, until="ended")
        return call


def _has_exact_output(call: Call) -> bool:
    """Return whether the answer's text is the command's bytes: neither cut short, nor changed to be valid UTF-8."""
    return len(call.output.encode()) == call.output_bytes and "\ufffd" not in call.output


def _is_sdks_chmod(argv: list[str]) -> bool:
    """The SDK sets the mode of each entry that it writes. That is a file change, and not the agent's command."""
    if len(argv) != 3 or argv[0] != "chmod":
        return False
    return bool(re.fullmatch(r"0[0-7]{3}", argv[1])) and argv[2].startswith(f"{WORKSPACE}/")


def _command_arguments(argv: list[str]) -> dict[str, str]:
    """Take the SDK's wrapping off a command, so that rules and reviewers see what the agent wrote."""
    is_wrapped = len(argv) == 3 and Path(argv[0]).name in ("sh", "bash") and argv[1] in ("-c", "-lc")
    command = argv[2] if is_wrapped else shlex.join(argv)
    arguments = {"cmd": command}
    if cd := CD_PREFIX.match(command):
        arguments["cmd"] = command[cd.end() :]
        arguments["workdir"] = cd[1].strip("'")
    justification = JUSTIFICATION.get()
    if justification is not None:
        arguments["sandbox_permissions"] = "require_escalated"
        arguments["justification"] = justification
    return arguments


def _terminal_update(call: Call, session_id: int | None) -> PtyExecUpdate:
    remarks = "".join(f"[Sandgate] {line}\n" for line in call.remarks.splitlines())
    output = remarks + call.output
    exit_code = None if session_id else exit_code_of(call)
    return PtyExecUpdate(process_id=session_id, output=output.encode(), exit_code=exit_code, original_token_count=None)
