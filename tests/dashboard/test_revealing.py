"""A reviewer sees each character of an agent's text, and no screen of nothing."""

import html

import pytest
import regex
from django.utils.html import strip_tags

from apps.dashboard.revealing import revealed
from tests.support.model_server import escalate, patch

BLANK = "\n" * 201


def test_every_default_ignorable_character_shows():
    ignorable = regex.findall(r"\p{Default_Ignorable_Code_Point}", "".join(map(chr, range(0x110000))))
    assert len(ignorable) > 4000
    assert [char for char in ignorable if strip_tags(revealed(f"a{char}")) != f"aU+{ord(char):04X}"] == []


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"a{BLANK}b", "a\n200 blank lines\nb"),
        ("\n" * 200 + "b", "200 blank lines\nb"),
        ("a\n" + " \t\n" * 9 + "  b", "a\n9 blank lines\n  b"),
        ("a" + " " * 500 + "b", "a500 spacesb"),
        ("a" + "\t" * 30 + "b", "a30 tabsb"),
        ("a" + " \t" * 30 + "b", "a60 spaces and tabsb"),
        ("a" + "\u00a0" * 900 + "b", "aU+00A0 \u00d7900b"),
        ("def f():\n        é = '<b>'\n\n\nf()\n", "def f():\n        é = &#x27;&lt;b&gt;&#x27;\n\n\nf()\n"),
    ],
)
def test_a_run_of_blank_space_becomes_a_counted_mark_and_ordinary_layout_stays(text, shown):
    assert strip_tags(revealed(text)) == shown


def text_of(cast, path):
    return html.unescape(strip_tags(cast.reviewer.web.get(path).text))


def test_each_part_of_a_request_is_revealed(cast, model):
    command = "sh a\u17b4.sh" + "\n" * 101 + "echo end"
    script = f"yes '' | head -70; printf 'out\\341\\240\\213'{BLANK}touch b\ufe0f"
    agent = model.script(escalate(command, "Because\u180b" + "\n" * 51 + "so"))
    handle = cast.owner.start("Title\ufe0f", agent, files={"a\u17b4.sh": script})
    approval = handle.rehearsed()
    assert "Has hidden characters" in approval["risks"]
    for path in ("/approvals/", f"/approvals/{approval['id']}/", f"/runs/{handle.id}/"):
        text = text_of(cast, path)
        expected = ["aU+17B4.sh", "100 blank lines\necho end", "200 blank lines", "BecauseU+180B\n50 blank lines"]
        expected += ["70 blank lines", "outU+180B", "bU+FE0F", "TitleU+FE0F"]
        assert [words for words in expected if words not in text] == [], path
    assert 'data-line="202">touch' in cast.reviewer.web.get("/approvals/").text
    assert "echo end" in text_of(cast, "/approvals/queue/")


def test_blank_lines_fold_in_a_patch_and_in_a_rehearsed_difference(cast, model):
    rehearsed = cast.owner.start("!(yes '' | head -90; echo last) > notes").rehearsed()
    assert "90 blank lines" in text_of(cast, f"/approvals/{rehearsed['id']}/")
    added = patch("*** Add File: notes\n" + "+\n" * 200 + "+last")
    handle = cast.owner.start(model=model.script(added), options={"sandbox_mode": "read-only"})
    assert "+200 blank lines\n+last" in text_of(cast, f"/approvals/{handle.pending()['id']}/")
