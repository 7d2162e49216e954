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
from sandgate_client.agents.session import CURRENT

MAX_TEXT = 200_000
GUARDRAILS = ("input", "output", "tool_input", "tool_output")


class FunctionDenied(AgentsException):
    """Sandgate did not let one of the program's functions run. That ends the SDK's run."""


class SandgateHooks(RunHooks[Any]):
    """Make one for each `Runner.run`. What happens before the first sandbox starts is recorded once it has."""

    def __init__(self) -> None:
        self._driver: Driver | None = None
        self._unsent: dict[str, tuple[str, str]] = {}
        self._sent: set[tuple[str, str]] = set()
        self._running: dict[str, tuple[Driver, Call]] = {}

    @property
    def run_id(self) -> str | None:
        return self._driver.run_id if self._driver else None

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        texts = [_text_of(item.get("content")) for item in input_items if item.get("role") == "user"]
        for number, text in enumerate(texts):
            await self._record("user", text, f"{texts[:number].count(text)} {text}")

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        for item in (each.model_dump() for each in response.output):
            if item["type"] == "message":
                await self._record("assistant", _text_of(item["content"]))
            elif item["type"] == "reasoning" and item["summary"]:
                await self._record("reasoning", _text_of(item["summary"]))

    async def on_handoff(self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        await self._record("notice", f"{from_agent.name} handed off to {to_agent.name}.")

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        is_the_sandboxs = isinstance(tool, ExecCommandTool | WriteStdinTool | ViewImageTool)
        if is_the_sandboxs or not (isinstance(tool, FunctionTool) and isinstance(context, ToolContext)):
            return None
        if (driver := self._find_driver()) is None:
            return await self._record("notice", f"It called {tool.name} with {context.tool_arguments}")
        call = await functions.submit(driver, context.tool_call_id, tool.name, context.tool_arguments, tool)
        if call.status != "waiting":
            raise FunctionDenied(f"{tool.name} was not run. {call.note or 'This call has been run already.'}")
        await driver.tell(call, "claim", key=uuid.uuid4().hex)
        self._running[context.tool_call_id] = (driver, call)
        return None

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object) -> None:
        if running := self._running.pop(getattr(context, "tool_call_id", ""), None):
            await running[0].tell(running[1], "result", output=_cut(str(result)))

    async def record_guardrails(self, outcome: Any) -> None:
        """The SDK has no hook for these. Pass the run's result, or the exception of a tripwire."""
        results = [getattr(outcome, "guardrail_result", None)]
        for kind in GUARDRAILS:
            results += getattr(getattr(outcome, "run_data", outcome), f"{kind}_guardrail_results", None) or []
        for result in {id(each): each for each in results if each}.values():
            output = result.output
            behavior = getattr(output, "behavior", {"type": "allow"})["type"]
            verdict = "tripped" if getattr(output, "tripwire_triggered", False) or behavior != "allow" else "passed"
            details = "" if output.output_info is None else f" {output.output_info}"
            await self._record("notice", f"The guardrail {result.guardrail.get_name()} {verdict}.{details}")

    def _find_driver(self) -> Driver | None:
        if (session := CURRENT.get()) and session.is_started:
            self._driver = session.driver
        return self._driver

    async def _record(self, kind: str, text: str, identity: str = "") -> None:
        """What has the same `identity` is recorded once, even from another process."""
        key = hashlib.sha256(identity.encode(errors="replace")).hexdigest() if identity else uuid.uuid4().hex
        self._unsent[key] = (kind, _cut(text))
        while (driver := self._find_driver()) and self._unsent:
            entry = self._unsent.pop(key := next(iter(self._unsent)))
            if (driver.run_id, key) not in self._sent:
                await driver.record(*entry, key)
                self._sent.add((driver.run_id, key))


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text") or part.get("refusal") or f"[{part.get('type')}]" for part in content or [])


def _cut(text: str) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}\n[cut here: it was {len(text):,} characters]"
