"""The one place where a model server's errors are sorted. Each gets a turn's error code and one of five remedies."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from django.utils.html import strip_tags

from apps.core.text import well_formed_json
from apps.llm.conversation import Usage

CONTEXT_EXCEEDED = "context_length_exceeded"
SAFETY_POLICY = "cyber_policy"  # the Agents API's code for any safety policy but the next
MISALIGNMENT = "misalignment_policy_violation"
BLOCKED_CODES = (SAFETY_POLICY, MISALIGNMENT)
MAX_WORDS_CHARS = 4000


class Remedy(Enum):
    WAIT = auto()  # and send the same again
    COMPACT = auto()
    LEAVE_OUT = auto()  # what was refused, and send the rest
    FAIL = auto()
    BLOCK = auto()  # fail, and never send what was refused again


class Refused(Enum):
    """What part of a request the server may have objected to."""

    NOTHING = auto()  # the fault is not in the request
    UNKNOWN = auto()
    PICTURE = auto()
    ALL_PICTURES = auto()
    REASONING = auto()
    ORDER_OF_ROLES = auto()
    CALL_IDS = auto()
    OUTPUT_LIMIT = auto()


@dataclass(eq=False)
class ModelError(Exception):
    """A request to a model that failed. `code` is one of the Agents API's turn error codes."""

    code: str
    message: str
    remedy: Remedy = Remedy.FAIL
    refused: Refused = Refused.NOTHING
    retry_after: float = 0  # as the server asked
    stated_tokens: int | None = None  # the limit that the server named: of the context, or of a reply
    usage: Usage = field(default_factory=Usage)  # what the failed request used, if the server said

    @property
    def is_for_safety(self) -> bool:
        return self.code in BLOCKED_CODES

    def __str__(self) -> str:
        return self.message


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


# A server's label for an error is its `code`, `type` or the like. These are mapped to a turn's error code.
BLOCKED_LABELS = {
    MISALIGNMENT: MISALIGNMENT,
    "cyber_policy": SAFETY_POLICY,
    "bio_policy": SAFETY_POLICY,
    "content_filter": SAFETY_POLICY,
    "content_policy_violation": SAFETY_POLICY,
    "image_content_policy_violation": SAFETY_POLICY,
    "responsibleaipolicyviolation": SAFETY_POLICY,
}
FINAL_LABELS = {
    "insufficient_quota": "usage_limit_exceeded",
    "usage_limit_reached": "usage_limit_exceeded",
    "usage_not_included": "usage_limit_exceeded",
    "billing_hard_limit_reached": "usage_limit_exceeded",
    "credit_balance_exhausted": "credit_balance_exhausted",
    "billing_not_active": "billing_not_active",
    "billing_error": "billing_not_active",
    "organization_spend_limit_exceeded": "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded": "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded": "project_spend_limit_exceeded",
    "data_residency_mismatch": "invalid_request",
    "authentication_error": "authentication_error",
    "permission_error": "authentication_error",
    "invalid_api_key": "authentication_error",
    "api_key_invalid": "authentication_error",
    "model_not_found": "resource_not_found",
}
PASSING_LABELS = {
    "rate_limit_exceeded": "rate_limit_exceeded",
    "rate_limit_error": "rate_limit_exceeded",
    "slow_down": "rate_limit_exceeded",
    "server_is_overloaded": "server_overloaded",
    "overloaded_error": "server_overloaded",
    "flex_unavailable": "flex_unavailable",
}
INVALID_LABELS = {"invalid_prompt", "invalid_request_error", "invalid_argument", "badrequesterror"}
FINAL_STATUSES = {
    401: "authentication_error",
    402: "credit_balance_exhausted",
    403: "authentication_error",
    404: "resource_not_found",
}
PASSING_STATUSES = {
    408: "request_timeout",
    409: "server_error",
    429: "rate_limit_exceeded",
    503: "server_overloaded",
    529: "server_overloaded",
}

# These are looked for in the labels and the message together, since most servers label nothing.
FLAGGED = _pattern(r"flagged (as|for)", r"content management policy", r"limited access to this content")
OUTPUT_FILTERED = _pattern(r"output blocked by content filter")
NO_CREDIT = _pattern(r"credit balance is too low")
OVERFLOW = _pattern(
    r"context_length_exceeded|exceed_context_size|string_above_max_length",
    r"maximum (context|model|prompt) length",
    r"exceeds? the (available )?context|context (size|window|length) (has been |is |was )?exceeded",
    r"exceed context limit|(prompt|input) is too long",
    r"input token count .{0,40}exceeds",
    r"request too large for .{0,200}per min",  # no wait helps a request that is over the limit for a whole minute
)
CONTEXT_SIZE = _pattern(
    r"n_ctx (\d+)",
    r"maximum (?:context|model|prompt) length (?:is|of) (\d+)",
    r"(\d+) maximum context length",
    r"context size \((\d+) tokens\)",
    r"tokens > (\d+) maximum",
    r"context limit: \d+ \+ \d+ > (\d+)",
    r"number of tokens allowed \(?(\d+)",
)
OUTPUT_LIMIT = _pattern(r"max_tokens: \d+ > (\d+)", r"supports at most (\d+) (?:completion|output) tokens")
NO_PICTURES = _pattern(
    r"(image|vision|multimodal).{0,40}not (supported|enabled)",
    r"(not|n't|no endpoints found that) support.{0,20}(image|vision|multimodal)",
    r"not a multimodal model|only supported by certain models|data required for image input",
)
BAD_PICTURE = _pattern(r"(?<![a-z-])images?(?![a-z-])")
BAD_REASONING = _pattern(
    r"encrypted[_ ]content|thought[_ ]signature|reasoning_(details|content)",
    r"signature.{0,20}thinking|thinking.{0,20}(block|signature)",
    r"(type|required) 'reasoning'|item with id 'rs_",
)
BAD_ORDER = _pattern(r"roles must alternate|unexpected role|expected last role|system message must be at the beginning")
BAD_CALL_ID = _pattern(r"tool.?(call|use)s?.{0,5}\bids?\b", r"(tool_call|tool_use|call)_id")
TOLD_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:[\d.]+ ?[a-z]+ ?)+)", re.IGNORECASE)
DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|mil|[hms])", re.IGNORECASE)
SECONDS_BY_UNIT = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}


def sort_error(body: object, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    """Sort an error from its body, which can have any shape. An error within a stream has no `status`."""
    body = well_formed_json(body)
    words = _words_in(body)[:MAX_WORDS_CHARS] or "it gave no reason"
    labels = [label.lower() for label in _labels_in(body)]
    opening = f"answered {status}" if status else "reported an error"
    message = f"{opening}: {words}"
    text = " ".join([*labels, words])
    status = status or _status_among(labels)

    if blocked_code := _code_for(labels, BLOCKED_LABELS):
        label = next(label for label in labels if label in BLOCKED_LABELS)
        return ModelError(blocked_code, f"blocked the request for safety ({label}): {words}", Remedy.BLOCK)
    if FLAGGED.search(words):
        return ModelError(SAFETY_POLICY, f"blocked the request for safety: {words}", Remedy.BLOCK)
    if OUTPUT_FILTERED.search(words):  # the request itself was taken
        return ModelError(SAFETY_POLICY, f"blocked the reply for safety: {words}")
    if final_code := _code_for(labels, FINAL_LABELS):
        return ModelError(final_code, message)
    if NO_CREDIT.search(words):
        return ModelError("credit_balance_exhausted", message)
    if OVERFLOW.search(text):
        return ModelError(CONTEXT_EXCEEDED, message, Remedy.COMPACT, stated_tokens=_number_in(text, CONTEXT_SIZE))
    if status == 413:  # pictures are most of a request's bytes
        return ModelError(CONTEXT_EXCEEDED, message, Remedy.COMPACT, Refused.PICTURE)
    if passing_code := _code_for(labels, PASSING_LABELS) or PASSING_STATUSES.get(status or 0):
        return ModelError(passing_code, message, Remedy.WAIT, retry_after=_told_wait(words, headers or {}))
    if most_tokens := _number_in(words, OUTPUT_LIMIT):
        return ModelError("invalid_request", message, Remedy.LEAVE_OUT, Refused.OUTPUT_LIMIT, stated_tokens=most_tokens)
    # This comes before the status, since llama.cpp refuses an item with 500, and OpenRouter with 404.
    refused = _refused_item(text)
    if refused and (status in (None, 400, 415, 422, 500) or refused is Refused.ALL_PICTURES):
        return ModelError("invalid_request", message, Remedy.LEAVE_OUT, refused)
    if status in FINAL_STATUSES:
        # A firewall before the server answers 403 to text that looks like an attack.
        return ModelError(
            FINAL_STATUSES[status], message, refused=Refused.UNKNOWN if status == 403 else Refused.NOTHING
        )
    is_invalid = status < 500 if status else not INVALID_LABELS.isdisjoint(labels)
    if is_invalid:
        return ModelError("invalid_request", message, Remedy.LEAVE_OUT, Refused.UNKNOWN)
    # A template that fails on an item gives 500. The higher statuses are a gateway's, and say nothing of the request.
    refused = Refused.UNKNOWN if status in (None, 500) else Refused.NOTHING
    return ModelError("server_error", message, Remedy.WAIT, refused, _told_wait(words, headers or {}))


def _refused_item(text: str) -> Refused | None:
    if NO_PICTURES.search(text):
        return Refused.ALL_PICTURES
    if BAD_PICTURE.search(text):
        return Refused.PICTURE
    if BAD_REASONING.search(text):
        return Refused.REASONING
    if BAD_ORDER.search(text):
        return Refused.ORDER_OF_ROLES
    if BAD_CALL_ID.search(text):
        return Refused.CALL_IDS
    return None


def _words_in(body: object) -> str:
    """Return what the server says to a person."""
    if isinstance(body, str):
        is_page = body.lstrip().startswith("<")
        return " ".join((strip_tags(body[:100_000]) if is_page else body).split())
    if isinstance(body, list):
        return "; ".join(filter(None, map(_words_in, body)))
    if not isinstance(body, dict):
        return "" if body is None else str(body)
    found = (_words_in(body.get(name)) for name in ("message", "error", "detail", "msg", "errors", "title"))
    words = next(filter(None, found), "")
    if isinstance(body.get("param"), str) and body["param"] not in words:
        words += f" ({body['param']})"
    if isinstance(body.get("loc"), list):  # FastAPI's way to name a field
        words += f" ({'.'.join(map(str, body['loc']))})"
    if isinstance(body.get("metadata"), dict) and body["metadata"].get("raw"):  # what OpenRouter's provider said
        words += f": {_words_in(body['metadata']['raw'])}"
    return words or ", ".join(f"{name}: {value}" for name, value in body.items() if value)


def _labels_in(body: object) -> Iterator[str]:
    if isinstance(body, list):
        for each in body:
            yield from _labels_in(each)
    elif isinstance(body, dict):
        for name in ("code", "type", "status", "reason"):
            if isinstance(body.get(name), str | int):
                yield str(body[name])
        if body.get("n_ctx"):
            yield f"n_ctx {body['n_ctx']}"
        for name in ("error", "innererror", "details"):
            yield from _labels_in(body.get(name))


def _status_among(labels: list[str]) -> int | None:
    return next((int(label) for label in labels if re.fullmatch(r"[45]\d\d", label)), None)


def _code_for(labels: list[str], codes: dict[str, str]) -> str:
    return next((codes[label] for label in labels if label in codes), "")


def _number_in(text: str, pattern: re.Pattern[str]) -> int | None:
    found = pattern.search(text)
    if found is None:
        return None
    number = int(next(filter(None, found.groups())))
    return number if 0 < number < 10**9 else None


def _told_wait(words: str, headers: Mapping[str, str]) -> float:
    """Return the seconds that the server asks us to wait, or 0."""
    number = r"\d+(\.\d+)?"
    if re.fullmatch(number, headers.get("retry-after-ms", "")):
        return float(headers["retry-after-ms"]) / 1000
    header = headers.get("retry-after", "")
    if re.fullmatch(number, header):
        return float(header)
    try:
        return max(0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        told = TOLD_WAIT.search(words)
    durations = DURATION.findall(told[1]) if told else []
    return sum(float(amount) * SECONDS_BY_UNIT[unit.lower()] for amount, unit in durations)
