"""A run's tool calls: reading them, and for a program that drives the run, sending them."""

from typing import Annotated, Any, Literal

from django.http import HttpResponse
from ninja import Query, Router
from pydantic import BaseModel, Field

from apps.accounts.tokens import TokenRequest
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.schemas import Listing, RunOut, ToolCallOut
from apps.core.api import Body, refuse_other_filters
from apps.core.hints import Hint, wait_until
from apps.exports.transcript import output_response
from apps.lifecycle import client_inputs
from apps.runs.calls import OUTPUT_FOLLOWS
from apps.runs.content import text_of
from apps.runs.models import ItemKind, Run, ToolCall
from apps.runs.opening import open_run
from apps.runs.selectors import calls_of, get_run, model_calls_of

router = Router()
CALL = "/runs/{run_id}/tool-calls/{call_id}"
Key = Annotated[str, Field(min_length=1, max_length=200, description="A repeat with the same key changes nothing.")]
MAX_TEXT = 2**20


# How long a route waits before it answers, and for what. The class's name is published in the OpenAPI document.
class Patience(BaseModel):
    wait: float = Field(0, ge=0, le=30, description="How many seconds to hold the answer back for.")
    until: Literal["answered", "ended"] = "answered"


class CallRequest(Body):
    name: Literal["exec_command", "write_stdin", "apply_patch", "change_file", "function"]
    arguments: dict[str, Any]
    key: Key
    step: int = Field(0, ge=0, le=10**9, description="The program's own count. The run keeps the highest.")
    turn_id: str = Field(
        "", pattern=r"^\w{0,40}$", description="If that turn was cancelled or failed, so is this call."
    )


class Claim(Body):
    key: Key


class Result(Body):
    output: str = Field(max_length=MAX_TEXT)
    failed: bool = False


class EntryRequest(Body):
    kind: Literal["user", "assistant", "reasoning", "notice"]
    text: str = Field(max_length=MAX_TEXT)


class Entries(Body):
    entries: list[EntryRequest] = Field(min_length=1, max_length=100)
    key: Key


class CallProgress(ToolCallOut):
    is_settled: bool = Field(description="It has its answer or, for a function, may run now.")
    session_id: int | None = Field(description="Of the command that it started or typed into, if that still runs.")
    remarks: str = Field(description="What Sandgate and the reviewers have to say of it.")
    output: str = Field(description="What is new since the last answer about that command.")

    @classmethod
    def now(cls, call: ToolCall) -> "CallProgress":
        command = _command_of(call)
        header, _, output = text_of(call.result).partition(OUTPUT_FOLLOWS)
        remarks = [line for line in header.split("\n") if not line.startswith("Process ")]
        fields = dict(ToolCallOut.of(call))
        fields["exit_code"] = command.exit_code
        fields["arguments"] = ""
        return cls(
            **fields,
            is_settled=_is_settled(call),
            session_id=command.item.position if command.is_open and call.is_answered else None,
            remarks="\n".join(remarks),
            output=output,
        )


@router.get("/runs/{run_id}/tool-calls", response=Listing[ToolCallOut])
def list_tool_calls(request: TokenRequest, run_id: str, query: Query[ControlQuery]) -> Listing[ToolCallOut]:
    """Every call that the model made, oldest first."""
    refuse_other_filters(request.GET)
    run = open_run(request.auth, run_id, unless_own=True)
    return listing(model_calls_of(run.id), query, ToolCallOut.of)


@router.get("/runs/{run_id}/tool-calls/{call_id}/output")
def tool_call_output(request: TokenRequest, run_id: str, call_id: str) -> HttpResponse:
    """The stored bytes. If the output was too long to store whole, a mark stands at the cut."""
    run = get_run(request.auth, run_id)
    return output_response(access=request.auth, run=run, call=client_inputs.get_call(run.id, call_id))


@router.post("/runs/{run_id}/tool-calls", response=CallProgress)
def send_call(request: TokenRequest, run_id: str, body: CallRequest, wait_limits: Query[Patience]) -> CallProgress:
    """It passes the gate like a model's. `arguments` is not sent back."""
    new = client_inputs.NewCall(**dict(body))
    call = client_inputs.send_call(access=request.auth, run_id=run_id, new=new)
    return _wait_for_call(run_id, call.id, wait_limits)


@router.get(CALL, response=CallProgress)
def retrieve_call(request: TokenRequest, run_id: str, call_id: str, wait_limits: Query[Patience]) -> CallProgress:
    run = open_run(request.auth, run_id, unless_own=True)
    client_inputs.note_polling(request.auth, run)
    return _wait_for_call(run.id, call_id, wait_limits)


@router.post(CALL + "/claim", response={204: None})
def claim(request: TokenRequest, run_id: str, call_id: str, body: Claim) -> None:
    """Just before the program runs a function. Only one key ever gets a 204."""
    client_inputs.claim_function(access=request.auth, run_id=run_id, call_id=call_id, claimant=body.key)


@router.post(CALL + "/result", response={204: None})
def report_result(request: TokenRequest, run_id: str, call_id: str, body: Result) -> None:
    client_inputs.report_result(
        access=request.auth, run_id=run_id, call_id=call_id, output=body.output, has_failed=body.failed
    )


@router.post(CALL + "/kill", response={204: None})
def kill(request: TokenRequest, run_id: str, call_id: str) -> None:
    client_inputs.kill_call(access=request.auth, run_id=run_id, call_id=call_id)


@router.post("/runs/{run_id}/entries", response={204: None})
def add_entries(request: TokenRequest, run_id: str, body: Entries) -> None:
    """The conversation, for reviewers to read."""
    entries = [client_inputs.Entry(ItemKind(each.kind), each.text) for each in body.entries]
    client_inputs.add_entries(access=request.auth, run_id=run_id, entries=entries, key=body.key)


@router.post("/runs/{run_id}/release", response=RunOut)
def release(request: TokenRequest, run_id: str, wait_limits: Query[Patience]) -> RunOut:
    """Ends the turn and its processes, saves the files and publishes the outputs. The next call starts a new turn."""
    client_inputs.release_run(access=request.auth, run_id=run_id)
    unfinished = Run.objects.filter(id=run_id, is_released=True).exclude(active_turn_id="")
    wait_until(Hint.NEW_EVENTS.about(run_id), lambda: not unfinished.exists(), wait_limits.wait)
    return RunOut.of(get_run(request.auth, run_id))


def _command_of(call: ToolCall) -> ToolCall:
    """Return the command that this call typed into, or else the call itself."""
    if not call.started_at or not call.action or not call.action.session_id:
        return call
    typed_into = calls_of(call.run_id).filter(item__position=call.action.session_id).first()
    return typed_into or call


def _is_settled(call: ToolCall) -> bool:
    return call.is_answered or call.awaits_result


def _wait_for_call(run_id: str, call_id: str, wait_limits: Patience) -> CallProgress:
    call: ToolCall

    def is_ready() -> bool:
        nonlocal call
        call = client_inputs.get_call(run_id, call_id)
        if wait_limits.until == "ended" and call.is_open:
            return False
        return _is_settled(call)

    wait_until(Hint.CALL_SETTLED.about(run_id), is_ready, wait_limits.wait)
    return CallProgress.now(call)
