"""Error bodies as servers send them, and what each is sorted into."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from apps.llm.errors import Refused, Remedy, sort_error


def said(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "size"),
    [
        (400, said("request (5238 tokens) is large", type="exceed_context_size_error", n_ctx=4096, code=400), 4096),
        (400, {"object": "error", "message": "This model's maximum context length is 8192 tokens.", "code": 400}, 8192),
        (400, said("The decoder prompt (length 9000) is longer than the maximum model length of 8192."), 8192),
        (400, said("prompt is too long: 210000 tokens > 200000 maximum", type="invalid_request_error"), 200_000),
        (400, said("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000"), 200_000),
        (400, [said("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).")], 2**20),
        (None, {"code": "context_length_exceeded", "message": "Your input exceeds the context window."}, None),
        (500, said("Context size has been exceeded.", type="server_error"), None),
        (429, said("Request too large for m on tokens per min (TPM): Limit 30000", code="rate_limit_exceeded"), None),
        (413, "<html><h1>413 Request Entity Too Large</h1></html>", None),
    ],
)
def test_an_overflow_compacts_and_gives_the_size_if_it_names_one(status, body, size):
    error = sort_error(body, status)
    assert (error.remedy, error.code, error.stated_tokens) == (Remedy.COMPACT, "context_length_exceeded", size)


@pytest.mark.parametrize(
    ("status", "body", "refused"),
    [
        (500, said("image input is not supported - hint: you may need to provide the mmproj"), Refused.ALL_PICTURES),
        (404, said("No endpoints found that support image input", code=404), Refused.ALL_PICTURES),
        (400, said("messages.1.content.0.image.source.base64: image exceeds 5 MB maximum"), Refused.PICTURE),
        (400, said("Error while downloading https://a.example/x.", code="invalid_image_url"), Refused.PICTURE),
        (
            400,
            said("The encrypted content could not be verified.", code="invalid_encrypted_content"),
            Refused.REASONING,
        ),
        (400, said("messages.1.content.0: Invalid `signature` in `thinking` block"), Refused.REASONING),
        (400, [said("Function call is missing a thought_signature in functionCall parts.")], Refused.REASONING),
        (500, said("Jinja Exception: conversation roles must alternate user/assistant/"), Refused.ORDER_OF_ROLES),
        (400, {"message": "Unexpected role 'user' after role 'tool'"}, Refused.ORDER_OF_ROLES),
        (400, said("max_tokens: 32000 > 8192, which is the maximum allowed"), Refused.OUTPUT_LIMIT),
        (422, {"detail": "No."}, Refused.UNKNOWN),
    ],
)
def test_a_refused_item_is_named(status, body, refused):
    error = sort_error(body, status)
    assert (error.remedy, error.refused) == (Remedy.LEAVE_OUT, refused)


@pytest.mark.parametrize(
    ("status", "body", "code", "remedy"),
    [
        (None, {"code": "misalignment_policy_violation"}, "misalignment_policy_violation", Remedy.BLOCK),
        (None, {"code": "bio_policy"}, "cyber_policy", Remedy.BLOCK),
        (400, said("Filtered", code="content_filter"), "cyber_policy", Remedy.BLOCK),
        (
            400,
            said("Your prompt was flagged as potentially violating", code="invalid_prompt"),
            "cyber_policy",
            Remedy.BLOCK,
        ),
        (400, said("Output blocked by content filtering policy"), "cyber_policy", Remedy.FAIL),
        (429, said("No credit", code="insufficient_quota"), "usage_limit_exceeded", Remedy.FAIL),
        (None, {"code": "credit_balance_exhausted"}, "credit_balance_exhausted", Remedy.FAIL),
        (400, said("Your credit balance is too low to access the API."), "credit_balance_exhausted", Remedy.FAIL),
        (402, said("Insufficient credits"), "credit_balance_exhausted", Remedy.FAIL),
        (400, [said("Bad key", details=[{"reason": "API_KEY_INVALID"}])], "authentication_error", Remedy.FAIL),
        (404, said("model 'image-reader' not found"), "resource_not_found", Remedy.FAIL),
        (529, said("Overloaded", type="overloaded_error"), "server_overloaded", Remedy.WAIT),
        (None, {"code": 429, "message": "Provider returned error"}, "rate_limit_exceeded", Remedy.WAIT),
        (None, {"code": "server_error", "message": "Sorry"}, "server_error", Remedy.WAIT),
        (502, "<html><body>Bad gateway <img alt='x'> for the image service</body></html>", "server_error", Remedy.WAIT),
    ],
)
def test_other_errors_get_their_code_and_remedy(status, body, code, remedy):
    error = sort_error(body, status)
    assert (error.code, error.remedy) == (code, remedy)


@pytest.mark.parametrize(
    "body",
    [
        [said("Not so.")],
        {"error": "Not so."},
        {"detail": "Not so."},
        {"detail": [{"msg": "Not so."}]},
        {"message": "Not so."},
        "Not so.\n",
        "<html><body>\n<p>Not so.</p></body></html>",
    ],
)
def test_the_servers_words_are_found_in_any_shape(body):
    assert sort_error(body, 400).message == "answered 400: Not so."


@pytest.mark.parametrize(
    ("words", "headers", "seconds"),
    [
        ("Rate limit reached. Please try again in 11.054s. Visit the page.", {}, 11.054),
        ("Please try again in 250ms.", {}, 0.25),
        ("Please try again in 6m30s.", {}, 390),
        ("Please retry after 35 seconds.", {}, 35),
        ("Please retry in 12.5s.", {}, 12.5),
        ("Slow down.", {"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        ("Slow down.", {"retry-after": "0.5"}, 0.5),
        ("Slow down.", {"retry-after": "300"}, 300),
        ("Slow down.", {"retry-after": "soon"}, 0),
    ],
)
def test_a_wait_is_as_long_as_the_server_asks(words, headers, seconds):
    assert sort_error(said(words), 429, headers).retry_after == pytest.approx(seconds)


def test_a_wait_may_be_given_as_a_date():
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert 3000 < sort_error("No", 429, {"retry-after": date}).retry_after <= 3600


def test_a_gateways_outage_puts_nothing_of_the_request_under_suspicion():
    assert [sort_error("No", status).refused for status in (500, 502)] == [Refused.UNKNOWN, Refused.NOTHING]
