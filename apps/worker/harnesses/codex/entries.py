"""Codex's items as our own entries, so that they can be measured, summarized and left out like any other."""

import hashlib
from dataclasses import replace

from apps.llm.conversation import NOTE_PREFIX, SUMMARIZED, CallResult, Entry, Json, Note, Preamble, Summary, UserMessage
from apps.llm.responses import output_of
from apps.runs.content import Part, text_of

# Codex begins each new thread with user messages that start like this.
PREAMBLES = ("<environment_context>", "# AGENTS.md instructions")


def entries_of(items: list[Json]) -> list[Entry]:
    return [replace(_entry_of(item), key=_key_of(item, index), raw=item) for index, item in enumerate(items)]


def is_preamble(item: Json) -> bool:
    """Return whether the item is among the instructions that each new Codex process writes anew."""
    if item.get("role") == "user":
        return all(str(part.get("text", "")).startswith(PREAMBLES) for part in item["content"])
    return item.get("role") in ("developer", "system")


def _entry_of(item: Json) -> Entry:
    if is_preamble(item):
        return Preamble(text_of(_parts_of(item.get("content") or [])))
    if item.get("role") == "user":
        parts = _parts_of(item["content"])
        if SUMMARIZED in text_of(parts):
            return Summary(parts)
        is_note = all((part.text or "").startswith(NOTE_PREFIX) for part in parts)
        return Note(parts) if is_note else UserMessage(parts)
    if item["type"].endswith("_call_output"):
        return CallResult(item["call_id"], _parts_of(item["output"]))
    return output_of(item, origin="") or Preamble("")


def _parts_of(content: str | list[Json]) -> list[Part]:
    if isinstance(content, str):
        return [Part(text=content)]
    return [
        Part(image_url=part["image_url"]) if part.get("image_url") else Part(text=part.get("text") or "")
        for part in content
    ]


def _key_of(item: Json, index: int) -> str:
    """An item keeps its id when Codex restarts. The key is a digest of it, since a provider chose some of the ids."""
    name = f"{item['type']} {item.get('id') or item.get('call_id') or index}"
    return hashlib.sha256(name.encode()).hexdigest()[:16]
