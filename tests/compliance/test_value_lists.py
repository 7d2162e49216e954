import pytest

from apps.compliance.value_lists import from_file, from_pasted
from apps.core.errors import BadRequest

PEOPLE = {"Name": ["Zoë, A", "Bo"], "E-Mail": ["zoe@example.com", "bo@example.com"]}
ROWS = 'Name{0}E-Mail{0}\r\n"Zoë, A"{0} zoe@example.com {0}\r\nBo{0}bo@example.com{0}\r\n{0}{0}\r\n'


def columns(found):
    return {column.heading: column.values for column in found}


@pytest.mark.parametrize(
    "content",
    [
        ROWS.format(",").encode("utf-8-sig"),
        ROWS.format(";").encode("cp1252"),
        ROWS.format("\t").encode("utf-16"),
        ("sep=|\r\n" + ROWS.format("|")).encode(),
        ("Export of 1 May,,\r\n\r\n" + ROWS.format(",")).encode(),
        ROWS.format(",").replace("\r\n", "\r").encode(),
    ],
)
def test_a_table_is_read_however_it_was_saved(content):
    assert columns(from_file(content)) == PEOPLE


def test_one_column_keeps_its_first_value_and_its_zeros():
    assert columns(from_file(b'"=""00123"""\n\'0456\n789\n789\n')) == {"": ["00123", "0456", "789"]}
    assert columns(from_file(b"Zoe Miller\n4711\n")) == {"": ["Zoe Miller", "4711"]}


def test_pasted_text_splits_only_at_lines_tabs_and_between_addresses():
    pasted = "Email\na@example.com; B <b@example.com>,\nc@example.com d@example.com\n\n\u00a04711\u200b"
    assert columns(from_pasted(pasted)) == {
        "Email": ["a@example.com", "b@example.com", "c@example.com", "d@example.com", "4711"]
    }
    assert columns(from_pasted("1001, 1002")) == {"As typed": ["1001, 1002"], "Split at commas": ["1001", "1002"]}
    assert columns(from_pasted(ROWS.format("\t"))) == PEOPLE


@pytest.mark.parametrize(
    ("content", "words"), [(b"PK\x03\x04", "save it as CSV"), (b"a\0b", "plain text"), (b'a,b\nc,"d\ne,f', "left open")]
)
def test_another_kind_of_file_is_refused(content, words):
    with pytest.raises(BadRequest, match=words):
        from_file(content)
