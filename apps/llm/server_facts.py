"""Asking a server about a model: above all, how large its context is. No protocol has one way to ask that."""

import contextlib
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

from pydantic import BaseModel

from apps.llm import transport
from apps.llm.conversation import Json
from apps.llm.endpoints import Endpoint
from apps.llm.errors import ModelError
from apps.llm.models import Api

LIST_SECONDS = 10
LOAD_SECONDS = 300  # for Ollama to load a model
TICK_SECONDS = 0.05
OLLAMA = "Ollama"
LLAMA_CPP = "llama.cpp"
VLLM = "vLLM"
# Sandgate's own prompt and tools take about 2,500 tokens, and Codex's three to four times that.
MIN_CONTEXT_TOKENS = 8000
MIN_CONTEXT_TOKENS_FOR_CODEX = 16_000
CONTEXT_FIXES = {
    OLLAMA: "Start Ollama with OLLAMA_CONTEXT_LENGTH=32768. If the size stays, it is the model's own limit or num_ctx.",
    LLAMA_CPP: "Start llama-server with --ctx-size 32768 for each of its --parallel slots, and a model that allows it.",
    VLLM: "Start vLLM with --max-model-len 32768, and a model that allows it.",
}


class ServerFacts(BaseModel):
    """What a server says. This is stored with a run."""

    program: str = ""  # set only for a server that a team runs itself
    context_tokens: int | None = None
    sees_pictures: bool | None = None

    def why_too_small(self, least_tokens: int) -> str:
        if not self.context_tokens or self.context_tokens >= least_tokens:
            return ""
        fix = CONTEXT_FIXES.get(self.program, "Choose a model with a larger context.")
        return f"Its context is {self.context_tokens:,} tokens, and an agent needs at least {least_tokens:,}. {fix}"


def ask_server(endpoint: Endpoint, model: str, tick: Callable[[], None]) -> ServerFacts:
    """Return what the server says, which may be nothing. `tick` is called often, and can raise to give up."""
    transport.load_package(endpoint)
    future = transport.request_thread.submit(_ask(endpoint, model))
    try:
        while not wait([future], TICK_SECONDS).done:
            tick()
        return future.result()
    finally:
        future.cancel()


def connection_problem(endpoint: Endpoint) -> str | None:
    """Return what is wrong with the connection or the key, which is all that can be tried without a model's name."""
    try:
        transport.request_thread.submit(transport.fetch_json(endpoint, _list_url(endpoint), LIST_SECONDS)).result()
    except ModelError as error:
        if error.message.startswith("answered 401"):
            return "refuses the API key"
        if error.code in ("connection_failed", "request_timeout"):
            return error.message
    return None  # Not every server lists its models.


async def _ask(endpoint: Endpoint, model: str) -> ServerFacts:
    # A server that can't answer these questions may still answer the model's requests, which report their own errors.
    unanswered = (ModelError, ValueError, LookupError, TypeError, AttributeError)
    with contextlib.suppress(*unanswered):
        facts = await _from_list_of_models(endpoint, model)
        if facts.context_tokens or facts.program:
            return facts
    if not endpoint.hosted_by:
        with contextlib.suppress(*unanswered):
            return await _from_ollama(endpoint, model)
    return ServerFacts()


def _list_url(endpoint: Endpoint) -> str:
    return "/v1/models?limit=1000" if endpoint.api == Api.MESSAGES else "/models"


async def _from_list_of_models(endpoint: Endpoint, model: str) -> ServerFacts:
    listing: Any = await transport.fetch_json(endpoint, _list_url(endpoint), LIST_SECONDS)
    entries = listing["data"]
    entry: Json = next((each for each in entries if each.get("id") == model), {})
    if len(entries) == 1 and entries[0].get("owned_by") == "llamacpp":  # it serves its one model under any name
        entry = entries[0]
    if entry.get("owned_by") == "llamacpp":
        return ServerFacts(program=LLAMA_CPP, context_tokens=_count((entry.get("meta") or {}).get("n_ctx")))
    if "max_model_len" in entry:
        return ServerFacts(program=VLLM, context_tokens=_count(entry["max_model_len"]))
    names = ("max_input_tokens", "context_length", "context_window")  # Anthropic's, OpenRouter's and others'
    return ServerFacts(context_tokens=_count(next(filter(None, map(entry.get, names)), None)))


async def _from_ollama(endpoint: Endpoint, model: str) -> ServerFacts:
    """Ollama settles the size only when it loads the model, which a request without a prompt makes it do."""
    root = f"{endpoint.root_url}/api"
    version: Any = await transport.fetch_json(endpoint, f"{root}/version", LIST_SECONDS)
    if not version["version"]:
        return ServerFacts()
    shown: Any = await transport.fetch_json(endpoint, f"{root}/show", LIST_SECONDS, {"model": model})
    await transport.fetch_json(endpoint, f"{root}/generate", LOAD_SECONDS, {"model": model, "stream": False})
    running: Any = await transport.fetch_json(endpoint, f"{root}/ps", LIST_SECONDS)
    names = (model.lower(), f"{model.lower()}:latest")
    sizes = [each.get("context_length") for each in running["models"] if each["name"].lower() in names]
    return ServerFacts(
        program=OLLAMA,
        context_tokens=_count(sizes[0]) if sizes else None,
        # It takes a picture for a model that can't see, and the model then makes up what is in it.
        sees_pictures="vision" in shown["capabilities"] if "capabilities" in shown else None,
    )


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and 0 < value < 10**9 else None
