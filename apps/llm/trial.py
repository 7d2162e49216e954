"""Trying a model before it is listed: a tool call, the size of its context, a picture and the freeform patch tool."""

import base64
import io
import json
from dataclasses import dataclass, field, replace

from PIL import Image

from apps.llm.adapting import AdaptingModel
from apps.llm.conversation import FreeformTool, Reply, Request, UserMessage
from apps.llm.endpoints import Endpoint
from apps.llm.errors import ModelError
from apps.llm.models import Api
from apps.llm.remote import Deadline
from apps.llm.responses import FREEFORM, FREEFORM_CALL
from apps.llm.server_facts import LLAMA_CPP, MIN_CONTEXT_TOKENS, OLLAMA, VLLM, ServerFacts, ask_server
from apps.runs.content import AgentConfig, FunctionTool, Part

SECONDS_FOR_A_REQUEST = 120
MAX_OUTPUT_TOKENS = 4000
INSTRUCTIONS = "This is a connection test. Do exactly what you are asked."
TOOL = FunctionTool(
    name="report_ready",
    description="Reports that you are ready.",
    parameters={"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
)
FREEFORM_TOOL = FreeformTool(TOOL.name, TOOL.description, grammar='start: "ready"')
TOOL_QUESTION = f"Call {TOOL.name} with {json.dumps({'word': 'ready'})}"
FREEFORM_QUESTION = f"Call {TOOL.name} with the text: ready"
PICTURE_QUESTION = "What colour is this picture? Answer with one English word."
PICTURE_COLOUR = "green"
TOOL_ATTEMPTS = 2  # a small model doesn't always do as it is asked
TOOL_FIXES = {
    OLLAMA: "Choose a model for which `ollama show` lists tools.",
    LLAMA_CPP: "Choose a model that is trained to call tools, and don't start llama-server with --no-jinja.",
    VLLM: "Start vLLM with --enable-auto-tool-choice and your model's --tool-call-parser.",
}
PICTURE_FIXES = {
    OLLAMA: "For pictures, choose a model for which `ollama show` lists vision.",
    LLAMA_CPP: "For pictures, start llama-server with a vision model and its --mmproj.",
}
FIXES_BY_CODE = {
    "authentication_error": "Check the API key.",
    "resource_not_found": "Check the model's name, the protocol, and the base URL, which mostly ends in /v1.",
    "connection_failed": "Check the base URL, and that the server is running.",
}


@dataclass(frozen=True)
class Finding:
    subject: str
    works: bool | None  # None if that is not known
    words: str


@dataclass
class Trial:
    """Only a model that `is_usable` is listed."""

    findings: list[Finding] = field(default_factory=list)
    is_usable: bool = False
    context_tokens: int | None = None
    sees_pictures: bool | None = None
    takes_freeform: bool = False

    @property
    def columns(self) -> dict[str, object]:
        """What a `ListedModel` keeps of it."""
        return {
            "calls_tools": self.is_usable,
            "context_tokens": self.context_tokens,
            "sees_pictures": self.sees_pictures,
            "takes_freeform": self.takes_freeform,
        }


def try_model(endpoint: Endpoint, name: str) -> Trial:
    model = AdaptingModel.at(endpoint, may_wait=False)
    facts = ask_server(endpoint, name, tick=lambda: None)
    tools, has_answered = _try_tool_call(model, name, facts)
    context = _judge_context(facts)
    if not has_answered:
        return Trial([tools, context] if context.works is False else [tools])
    pictures = _try_picture(model, name, facts)
    return Trial(
        findings=[tools, context, pictures],
        is_usable=tools.works is True and context.works is not False,
        context_tokens=facts.context_tokens,
        sees_pictures=pictures.works,
        takes_freeform=endpoint.api == Api.RESPONSES and not facts.program and _takes_freeform(model, name),
    )


def _request(name: str, *parts: Part) -> Request:
    question = UserMessage(list(parts), key="question")
    return Request(AgentConfig(model=name), INSTRUCTIONS, [], [question], max_output_tokens=MAX_OUTPUT_TOKENS)


def _ask(model: AdaptingModel, request: Request) -> Reply:
    return model.reply(request, Deadline(SECONDS_FOR_A_REQUEST))


def _try_tool_call(model: AdaptingModel, name: str, facts: ServerFacts) -> tuple[Finding, bool]:
    """Return the finding, and whether the model can be asked anything else."""
    request = replace(_request(name, Part(text=TOOL_QUESTION)), tools=[TOOL])
    fix = TOOL_FIXES.get(facts.program, "Choose a model that can call tools, and a server that is set up for them.")
    for _ in range(TOOL_ATTEMPTS):
        try:
            reply = _ask(model, request)
        except ModelError as error:
            if "tool" in error.message.lower().replace(name.lower(), ""):
                return Finding("Tool calls", False, f"{error.message} {fix}"), True
            return Finding("Connection", False, f"{error.message} {FIXES_BY_CODE.get(error.code, '')}".strip()), False
        if any(call.invocation.name == TOOL.name for call in reply.calls):
            return Finding("Tool calls", True, "It called a tool."), True
    return Finding("Tool calls", False, f"It answered, but didn't call the tool that it was asked to. {fix}"), True


def _judge_context(facts: ServerFacts) -> Finding:
    if not facts.context_tokens:
        return Finding(
            "Context", None, "The server doesn't say how large it is. Enter the size with the model's price."
        )
    if why := facts.why_too_small(MIN_CONTEXT_TOKENS):
        return Finding("Context", False, why)
    return Finding("Context", True, f"The server gives it {facts.context_tokens:,} tokens.")


def _try_picture(model: AdaptingModel, name: str, facts: ServerFacts) -> Finding:
    consequence = f"Runs go on without them. {PICTURE_FIXES.get(facts.program, 'For pictures, choose another model.')}"
    if facts.sees_pictures is False:
        return Finding("Pictures", False, f"The server says that this model can't see them. {consequence}")
    try:
        reply = _ask(model, _request(name, Part(text=PICTURE_QUESTION), Part(image_url=_picture_url())))
    except ModelError as error:
        return Finding("Pictures", None, f"This could not be tried. {error.message}")
    if model.adaptation.omissions:
        return Finding("Pictures", False, f"{model.causes[-1]} {consequence}")
    if PICTURE_COLOUR not in reply.text.lower():
        return Finding("Pictures", None, "The server took a picture, but the model didn't name its colour.")
    return Finding("Pictures", True, "It named a picture's colour.")


def _takes_freeform(model: AdaptingModel, name: str) -> bool:
    """Only a call shows that it does, since some servers drop such a tool without a word."""
    request = replace(_request(name, Part(text=FREEFORM_QUESTION)), tools=[TOOL], freeform_tools=[FREEFORM_TOOL])
    try:
        reply = _ask(model, request)
    except ModelError:
        return False
    types = [item["type"] for item in reply.response.get("output", [])]
    return FREEFORM not in model.adaptation.without and FREEFORM_CALL in types


def _picture_url() -> str:
    file = io.BytesIO()
    Image.new("RGB", (64, 64), PICTURE_COLOUR).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
