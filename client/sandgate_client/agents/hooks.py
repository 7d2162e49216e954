"""Run hooks that give reviewers the conversation, and put the program's own functions through the gate."""

import hashlib
import uuid
from typing import Any

from agents import Agent, FunctionTool, RunContextWrapper, RunHooks, Tool
from agents.exceptions import AgentsException
from agents.items import ModelResponse
from agents.sandbox.capabilities.tools import ExecCommandTool, ViewImageTool, WriteStdinTool
from agents.tool_context import ToolContext

from sandgate_client.agents import functions
from sandgate_client.agents.driver import Call, Driver
from sandgate_client.agents.session import CURRENT_SESSION

MAX_TEXT = 200_000
GUARDRAIL_KINDS = ("input", "output", "tool_input", "tool_output")


class FunctionDenied(AgentsException):
    """Sandgate did not let one of the program's functions run. That ends the SDK's run."""


class SandgateHooks(RunHooks[Any]):
    """The hooks for one `Runner.run`; make new ones for each.

    What happens before the first sandbox starts is kept, and recorded once it has started.
    """

    def __init__(self) -> None:
        self._driver: Driver | None = None
        self._unsent: dict[str, tuple[str, str]] = {}  # each entry's kind and text, by its key
        self._sent: set[tuple[str, str]] = set()  # each entry's run id and key
        self._running: dict[str, tuple[Driver, Call]] = {}  # the claimed functions, by the model's call id

    @property
    def run_id(self) -> str | None:
        return self._driver.run_id if self._driver else None

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        texts = [_text_of(item.get("content")) for item in input_items if item.get("role") == "user"]
        for number, text in enumerate(texts):
            # Each request repeats the earlier messages. The count tells that from a user who says the same thing twice.
            times_before = texts[:number].count(text)
            await self._record("user", text, identity=f"{times_before} {text}")

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        for output in response.output:
            item = output.model_dump()
            if item["type"] == "message":
                await self._record("assistant", _text_of(item["content"]))
            elif item["type"] == "reasoning" and item["summary"]:
                await self._record("reasoning", _text_of(item["summary"]))

    async def on_handoff(self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        await self._record("notice", f"{from_agent.name} handed off to {to_agent.name}.")

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        if isinstance(tool, ExecCommandTool | WriteStdinTool | ViewImageTool):
            return  # the session puts the sandbox's own tools through the gate
        if not isinstance(tool, FunctionTool) or not isinstance(context, ToolContext):
            return
        driver = self._find_driver()
        if driver is None:
            await self._record("notice", f"It called {tool.name} with {context.tool_arguments}")
            return
        call = await functions.submit_call(driver, context.tool_call_id, tool.name, context.tool_arguments, tool)
        if call.status != "waiting":  # an allowed call waits for the program's result
            raise FunctionDenied(f"{tool.name} was not run. {call.note or 'This call has been run already.'}")
        await driver.claim(call, key=uuid.uuid4().hex)
        self._running[context.tool_call_id] = (driver, call)

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object) -> None:
        call_id = getattr(context, "tool_call_id", "")
        if call_id in self._running:
            driver, call = self._running.pop(call_id)
            await driver.report_result(call, _shorten(str(result)))

    async def record_guardrails(self, outcome: Any) -> None:
        """Record what the guardrails said, for which the SDK has no hook.

        Pass the run's result, or the exception of a tripwire.
        """
        for result in _guardrail_results(outcome):
            await self._record("notice", _describe_guardrail(result))

    def _find_driver(self) -> Driver | None:
        session = CURRENT_SESSION.get()
        if session and session.is_started:
            self._driver = session.driver
        return self._driver

    async def _record(self, kind: str, text: str, identity: str = "") -> None:
        """Add an entry to the conversation. Entries with one `identity` are recorded once, even across processes."""
        key = hashlib.sha256(identity.encode(errors="replace")).hexdigest() if identity else uuid.uuid4().hex
        self._unsent[key] = (kind, _shorten(text))
        await self._send_entries()

    async def _send_entries(self) -> None:
        """Send the unsent entries, oldest first, if a sandbox has started."""
        while True:
            driver = self._find_driver()
            if driver is None or not self._unsent:
                return
            key = next(iter(self._unsent))
            kind, text = self._unsent.pop(key)
            if (driver.run_id, key) not in self._sent:
                await driver.add_entry(kind, text, key)
                self._sent.add((driver.run_id, key))


def _guardrail_results(outcome: Any) -> list[Any]:
    """Return each result once. An exception has the one that tripped, and the run's others in its `run_data`."""
    results = [getattr(outcome, "guardrail_result", None)]
    run_data = getattr(outcome, "run_data", outcome)
    for kind in GUARDRAIL_KINDS:
        results += getattr(run_data, f"{kind}_guardrail_results", None) or []
    by_identity = {id(result): result for result in results if result}
    return list(by_identity.values())


def _describe_guardrail(result: Any) -> str:
    # An agent's guardrail has a tripwire, and a tool's has a behavior.
    output = result.output
    behavior = getattr(output, "behavior", {"type": "allow"})["type"]
    has_tripped = getattr(output, "tripwire_triggered", False) or behavior != "allow"
    verdict = "tripped" if has_tripped else "passed"
    details = "" if output.output_info is None else f" {output.output_info}"
    return f"The guardrail {result.guardrail.get_name()} {verdict}.{details}"


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(_text_of_part(part) for part in content or [])


def _text_of_part(part: dict[str, Any]) -> str:
    return part.get("text") or part.get("refusal") or f"[{part.get('type')}]"


def _shorten(text: str) -> str:
    text = text.encode(errors="replace").decode()  # the server refuses lone surrogates
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[:MAX_TEXT]}\n[cut here: it was {len(text):,} characters]"
