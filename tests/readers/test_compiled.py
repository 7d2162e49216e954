import gzip
import importlib.util
import marshal
from pathlib import Path

import django
import pytest

from tests.support.searching import places, search

NAME = "Zoë Müller"
TRANSLATIONS = Path(django.__path__[0], "conf/locale/de/LC_MESSAGES/django.mo").read_bytes()


def bytecode_of(source):
    return importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(compile(source, "people.py", "exec"))


@pytest.mark.parametrize(
    ("constant", "value"),
    [(NAME, NAME), (491705550123, "+49 170 5550123"), (4711.0, "4711"), (gzip.compress(NAME.encode()), NAME)],
    ids=["text", "long number", "decimal", "packed"],
)
def test_a_constant_in_bytecode_is_a_whole_hit(constant, value):
    [hit], gaps = search(bytecode_of(f"def person():\n    return (None, 2j, {constant!r})"), value)
    assert hit.kind != "inside_word"
    assert gaps == []


def test_the_bytecode_of_a_real_module_is_read():
    assert places(bytecode_of(Path(importlib.util.__file__).read_text()), "resolve_name") == ["f"]


def test_translations_are_read():
    assert places(TRANSLATIONS, "Dänisch") == ["f"]


@pytest.mark.parametrize("content", [bytecode_of("x = 1"), TRANSLATIONS], ids=["pyc", "mo"])
def test_what_follows_a_compiled_file_is_read_and_one_that_is_cut_short_is_listed(content):
    assert places(content + gzip.compress(NAME.encode()), NAME) == ["the data after its end in f"]
    _, [gap] = search(content[:50], NAME)
    assert "damaged" in gap.why
