"""What holds for each kind of document."""

import pytest

from tests.support.documents import DOCUMENTS, READ_BY_TESSERACT
from tests.support.searching import places, search

PERSON = ["Zoë Müller", "customer@example.org", "+49 170 5550123"]
KINDS = [pytest.param(kind, marks=[pytest.mark.slow] * (kind in READ_BY_TESSERACT)) for kind in DOCUMENTS]
FIRST_PLACES = {
    "pdf": "page 1 in f",
    "scan": "a picture on page 1 in f",
    "msg": "the body in f",
    **dict.fromkeys(("docx", "odt", "fodt", "rtf"), "paragraph 1 in f"),
    **dict.fromkeys(("xlsx", "xlsb", "xls", "ods"), "cell B2 of the sheet Customers in f"),
    **dict.fromkeys(("pptx", "odp"), "slide 1 in f"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_person_is_found_whatever_the_file_is_called(kind):
    _, make = DOCUMENTS[kind]
    hits, gaps = search(make("\n".join(PERSON)), *PERSON)
    assert gaps == []
    assert [hit.match for hit in hits if hit.kind == "exact"] == PERSON
    assert "inside_word" not in [hit.kind for hit in hits]
    assert hits[0].where == FIRST_PLACES.get(kind, "f")


@pytest.mark.parametrize("kind", KINDS)
def test_a_plain_document_gives_no_noise(kind):
    name, make = DOCUMENTS[kind]
    # These are in its fonts, its sizes and its namespaces.
    assert search(make("Nobody is here"), "Calibri", "Cambria", "12240", "914400", name=name) == ([], [])


@pytest.mark.parametrize("kind", KINDS)
def test_a_document_that_is_cut_short_is_read_or_listed(kind):
    name, make = DOCUMENTS[kind]
    content = make("\n".join(PERSON + ["More words"] * 9))
    hits, gaps = search(content[: len(content) * 2 // 3], *PERSON, name=name)
    assert gaps or len(hits) == len(PERSON)


@pytest.mark.parametrize("kind", sorted(set(DOCUMENTS) - READ_BY_TESSERACT - {"pdf"}))
@pytest.mark.parametrize("person", ["Łukasz Dvořák", "Иван Петров", "山田太郎"])
def test_any_script_is_read(kind, person):
    name, make = DOCUMENTS[kind]
    assert len(places(make(person), person, name=name)) == 1


def test_a_name_with_a_curly_apostrophe_is_found():
    assert places(DOCUMENTS["docx"][1]("Seán O\u2019Brien"), "Seán O'Brien") == ["paragraph 1 in f"]
