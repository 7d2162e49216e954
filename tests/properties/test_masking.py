import base64
import json
from urllib.parse import quote, quote_plus

from hypothesis import example, given
from hypothesis import strategies as st

from apps.core.masking import MIN_SECRET_BYTES, Secrets
from tests.support.generated import CUTS, cut, examples

# With few letters, secrets overlap each other and themselves. Long ones outgrow what a stream holds back at first.
SECRETS = st.one_of(
    st.text("ab", min_size=MIN_SECRET_BYTES, max_size=12),
    st.text('ab /"+\n\té', min_size=MIN_SECRET_BYTES, max_size=20),
    st.text("abc", min_size=MIN_SECRET_BYTES, max_size=12).map(lambda text: text * 40),
)
SPELLINGS = [
    str,
    quote,
    quote_plus,
    lambda secret: json.dumps(secret)[1:-1],
    lambda secret: secret.encode().hex(),
    lambda secret: base64.b64encode(secret.encode()).decode(),
    lambda secret: base64.urlsafe_b64encode(secret.encode()).decode(),
]


@st.composite
def leaks(draw):
    """Secrets, and output that holds them whole, in part and encoded."""
    secrets = draw(st.lists(SECRETS, min_size=1, max_size=3))
    spelled = st.sampled_from([spell(secret).encode() for secret in secrets for spell in SPELLINGS])
    filler = st.sampled_from([b" ", b"\n", b"a", b"b", b"\xff", b"x" * 300])
    pieces = st.one_of(spelled, spelled.map(lambda whole: whole[:-1]), filler)
    return secrets, b"".join(draw(st.lists(pieces, min_size=1, max_size=8)))


@examples(150)
@given(leaks(), CUTS)
@example((["one two three"], b"say one two three now"), list(range(21)))
def test_any_chunking_gives_the_same_output_and_no_secret_survives(leak, cuts):
    secrets, output = leak
    masked = b"".join(Secrets(secrets).mask_chunks(cut(output, cuts)))
    assert masked == Secrets(secrets).mask(output)
    assert not [secret for secret in secrets for spell in SPELLINGS if spell(secret).encode() in masked]


@examples(100)
@given(st.lists(st.text("ab ", min_size=1, max_size=4), min_size=1, max_size=3), st.text("ab ", min_size=8), CUTS)
def test_a_byte_is_masked_exactly_if_a_secret_covers_it(secrets, output, cuts):
    def is_covered(at):
        return any(output.startswith(each, start) for each in secrets for start in range(at + 1)[-len(each) :])

    masked = Secrets(verbatim=map(str.encode, secrets)).mask_chunks(cut(output.encode(), cuts))
    assert b"".join(masked).decode() == "".join("*" if is_covered(at) else char for at, char in enumerate(output))


@examples(60)
@given(SECRETS, st.binary(max_size=5), st.binary(max_size=5))
def test_a_secret_inside_longer_base64_is_covered_but_for_its_edges(secret, before, after):
    masked = Secrets([secret]).mask(base64.b64encode(before + secret.encode() + after))
    first_bit, end_bit = 8 * len(before), 8 * len(before + secret.encode())
    assert set(masked[-(-first_bit // 6) : end_bit // 6]) == set(b"*")
