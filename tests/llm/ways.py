"""The four ways in which a run reaches a model: three protocols in Sandgate's own harness, and Codex."""

import base64
import io
import json
from dataclasses import dataclass

import pytest
from PIL import Image

from apps.llm.endpoints import Endpoint
from tests.support.clients import RunHandle


@dataclass(frozen=True)
class Way:
    api: str
    harness: str = "sandgate"

    def connect(self, cast, url):
        cast.connect(Endpoint(url, self.api, "the-projects-key"))

    def start(self, cast, text, script, **options):
        return cast.owner.start(text, script, options={"harness": self.harness}, **options)

    def finish(self, cast, text, script, **options):
        return self.start(cast, text, script, **options).wait()


RESPONSES = Way("responses")
CHAT = Way("chat")
MESSAGES = Way("messages")
CODEX = Way("responses", "codex")


def in_ways(*ways):
    """Plain `make test` runs only the first, to stay quick."""
    ways = ways or (RESPONSES, CHAT, MESSAGES, CODEX)
    parameters = []
    for way in ways:
        is_quick = way == ways[0] and way != CODEX
        name = "codex" if way == CODEX else way.api
        parameters.append(pytest.param(way, id=name, marks=[] if is_quick else [pytest.mark.slow]))
    return pytest.mark.parametrize("way", parameters, indirect=True)


def png(colour="red"):
    file = io.BytesIO()
    Image.new("RGB", (32, 32), colour).save(file, "PNG")
    return file.getvalue()


def message_with_pictures(text, *pictures):
    urls = [f"data:image/png;base64,{base64.b64encode(picture).decode()}" for picture in pictures]
    parts = [{"type": "input_image", "image_url": url} for url in urls]
    return [{"role": "user", "content": [{"type": "input_text", "text": text}, *parts]}]


def sent(request):
    """All of a request's conversation, as one text to search."""
    return json.dumps(request.get("input") or request["messages"], ensure_ascii=False)


def has_picture(request):
    return "iVBORw0KGgo" in sent(request)  # how a PNG file begins in Base64


def asks_for_summary(request):
    return "your summary will replace it" in json.dumps(request)


def answers(handle: RunHandle):
    return [item.content[0].text for item in handle.items if item.type == "message" and item.phase == "final_answer"]


def cut_off(handle: RunHandle):
    return [item.content[0].text for item in handle.items if item.type == "message" and item.status == "incomplete"]
