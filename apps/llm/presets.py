"""The servers that Sandgate knows: where each one is, what it speaks, and what it needs."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from apps.llm.models import Api

OPENAI_URL = "https://api.openai.com/v1"
ANTHROPIC_URL = "https://api.anthropic.com/v1"


@dataclass(frozen=True)
class Preset:
    label: str
    base_url: str
    api: Api
    advice: str
    hosts: tuple[str, ...] = ()  # the endings of a hosted provider's names. A server that a team runs itself has none.
    without: tuple[str, ...] = ()  # the optional features that it refuses
    takes_freeform: bool = False


PRESETS = {
    "openai": Preset(
        "OpenAI", OPENAI_URL, Api.RESPONSES, "It needs an API key.", hosts=("api.openai.com",), takes_freeform=True
    ),
    "anthropic": Preset("Anthropic", ANTHROPIC_URL, Api.MESSAGES, "It needs an API key.", hosts=("api.anthropic.com",)),
    "gemini": Preset(
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        Api.CHAT,
        "It needs an API key from Google AI Studio.",
        hosts=("generativelanguage.googleapis.com",),
        without=("prompt_cache_key",),
    ),
    "openrouter": Preset(
        "OpenRouter",
        "https://openrouter.ai/api/v1",
        Api.CHAT,
        "It needs an API key. A model's name starts with its maker, as in anthropic/.",
        hosts=("openrouter.ai",),
    ),
    "azure": Preset(
        "Azure OpenAI",
        "https://RESOURCE.openai.azure.com/openai/v1",
        Api.RESPONSES,
        "Put your resource's name in the base URL. The model's name is that of your deployment.",
        hosts=("openai.azure.com", "services.ai.azure.com", "cognitiveservices.azure.com"),
        takes_freeform=True,
    ),
    "ollama": Preset(
        "Ollama", "http://127.0.0.1:11434/v1", Api.CHAT, "Start it with OLLAMA_CONTEXT_LENGTH=32768 or more."
    ),
    "llama.cpp": Preset(
        "llama.cpp", "http://127.0.0.1:8080/v1", Api.CHAT, "Start llama-server with --ctx-size 32768 or more."
    ),
    "vllm": Preset(
        "vLLM",
        "http://127.0.0.1:8001/v1",
        Api.CHAT,
        "Start it with --port 8001, --enable-auto-tool-choice and your model's --tool-call-parser.",
    ),
}


def hosted_preset_for(base_url: str) -> Preset | None:
    """Return the hosted provider at this address, whether or not its preset was chosen."""
    dotted_host = f".{urlsplit(base_url).hostname}"
    for preset in PRESETS.values():
        if any(dotted_host.endswith(f".{host}") for host in preset.hosts):
            return preset
    return None
