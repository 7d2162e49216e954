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
from sandgate_client.agents.files import Files

NOT_RUN = 126  # as a shell has it, for a command that it may not execute
CHANGES_FOLDER = re.compile(r"cd (/[\w./-]*|'/[^']*') \|\| exit\n")
MAX_TOKENS = 60_000


class Commands(Files):
    _terminals: dict[int, Call]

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
        wait = clamp_pty_yield_time_ms(10_000 if yield_time_s is None else int(yield_time_s * 1000))
        arguments = _command(self._prepare_exec_command(*command, shell=shell, user=user))
        call = await self._call(
            "exec_command", **arguments, tty=tty, yield_time_ms=wait, max_output_tokens=max_output_tokens
        )
        if call.session_id:
            self._terminals[call.session_id] = call
        return _update(call, call.session_id)

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> PtyExecUpdate:
        if session_id not in self._terminals:
            raise PtySessionNotFoundError(session_id=session_id)
        wait = resolve_pty_write_yield_time_ms(yield_time_ms=int((yield_time_s or 0) * 1000), input_empty=not chars)
        call = await self._call(
            "write_stdin", session_id=session_id, chars=chars, yield_time_ms=wait, max_output_tokens=max_output_tokens
        )
        still_open = call.session_id if call.status == "completed" else session_id  # refused input ends nothing
        if still_open is None:
            del self._terminals[session_id]
        return _update(call, still_open)

    async def pty_terminate_all(self) -> None:
        while self._terminals:
            await self.driver.tell(self._terminals.popitem()[1], "kill")

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        """The time that a reviewer takes doesn't count towards `timeout`."""
        first = min(timeout or math.inf, 10)
        call = await self._call(
            "exec_command",
            **_command(list(map(str, command))),
            yield_time_ms=first * 1000,
            max_output_tokens=MAX_TOKENS,
        )
        deadline, is_whole = time.monotonic() + (timeout or math.inf) - first, not call.session_id
        while call.session_id and (left := deadline - time.monotonic()) > 0:
            call = await self.driver.progress(call, left, "ended")
        if call.session_id:
            await self.driver.tell(call, "kill")
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        output = call.output.encode()
        if not is_whole or len(output) != call.output_bytes or "\ufffd" in call.output:
            output = (await self.driver.request("GET", f"/tool-calls/{call.id}/output")).content
        remarks = call.remarks if is_whole else call.note
        return ExecResult(
            stdout=output, stderr=remarks.encode(), exit_code=NOT_RUN if call.exit_code is None else call.exit_code
        )


def _command(argv: list[str]) -> dict[str, str]:
    """Without the SDK's wrapping, so that rules and reviewers see what the agent wrote."""
    is_wrapped = len(argv) == 3 and Path(argv[0]).name in ("sh", "bash") and argv[1] in ("-c", "-lc")
    arguments = {"cmd": argv[2] if is_wrapped else shlex.join(argv)}
    if move := CHANGES_FOLDER.match(arguments["cmd"]):
        arguments = {"cmd": arguments["cmd"][move.end() :], "workdir": move[1].strip("'")}
    if (justification := JUSTIFICATION.get()) is not None:
        arguments |= {"sandbox_permissions": "require_escalated", "justification": justification}
    return arguments


def _update(call: Call, session_id: int | None) -> PtyExecUpdate:
    output = "".join(f"[Sandgate] {line}\n" for line in call.remarks.splitlines()) + call.output
    exit_code = None if session_id else NOT_RUN if call.exit_code is None else call.exit_code
    return PtyExecUpdate(process_id=session_id, output=output.encode(), exit_code=exit_code, original_token_count=None)
