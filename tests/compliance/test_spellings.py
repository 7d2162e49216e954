# ruff: noqa: RUF001
"""Which texts are a value in another spelling, which have it inside something longer, and which are someone else."""

import base64
import json

import pytest

from apps.compliance.search.matching import BLOCK_BYTES, Matcher
from apps.compliance.search.name_parts import MAX_APART_BYTES, PARTS_APART
from apps.compliance.search.results import Found, MatchKind
from apps.compliance.search.spellings import describe
from apps.compliance.trace.redaction import without_values
from apps.core.masking import Secrets

NAME = "Zoë Müller"
ADDRESS = "zoe.mueller@example.org"
PHONE = "+49 170 5550123"
NATIONAL = "0170 5550123"


def hits(value, text):
    return Matcher([value], Secrets()).search_text("f", text)


def pairs(table):
    return [(value, text) for value, texts in table.items() for text in texts]


SAME = {
    NAME: [
        *("Zoe Muller", "ZOE MUELLER", "Zoe Müller", "Müller, Zoë", "MÜLLER Zoë", "Mueller,Zoe", "Zoë\tMüller"),
        *('Zoë","Müller', "Müller;Zoë", "Zoë | Müller", "Zoë', 'Müller", 'Zoë", "last_name": "Müller', "Zoë,,Müller"),
        *('Müller",\n  "firstName": "Zoë', "Zoë</td><td>Müller", "Zoë</first>\n <last>Müller", "Zoë\n> Müller"),
        *("zoe.mueller", "Zoe_Mueller", "zoe-muller", "ZoeMueller", "Zoë Mül\xadler", "Zo\u200bë Müller"),
        *("Zoë** | **Müller", "Zoë* *Müller", "Zoë_ _Müller", "Zoë` | `Müller", "Müller**, Zoë", "Zoë ***Müller"),
        *("Zoë\n- **Last name:** Müller", "Zoë\n* __Surname__: `Müller", "Zoë |\n| **Last name** | Müller"),
        *("Zoë A. Müller", "ZoÃ« MÃ¼ller", "Зое Муллер", "Zoé Müller"),
        *("Zoë A Müller", "Zoë A.B. Müller", "Zoë É.\nMüller", "Zoë Anna Müller", "ZOE ANNA-LENA MUELLER"),
        *('Zoë","","Müller', "Müller', '', '', 'Zoë", "Müller, Dr. Zoë", "Müller, Prof. Dr. Zoë", "Müller,\n> Zoë"),
        *("Zoë\nLast name\nMüller", "Zoë\nLast name:\nMüller", "Zoë\nSurname\tMüller", "Zoë\r\nNachname;Müller"),
        *("Zoë\n  # Müller", "Zoë\n// Müller"),
    ],
    "Zoe Mueller": [NAME, "Zoe Muller", "Zoe\u0308 Mu\u0308ller"],
    "Zoe Muller": [NAME, "Zoe Mueller"],
    "Müller, Zoë": [NAME, "Muller Zoe"],
    "Łukasz Dvořák": ["Lukasz Dvorak"],
    "Lukasz Dvorak": ["Łukasz Dvořák"],
    "Søren Kjær": ["Soren Kjaer", "Soeren Kjar", "Sören Kjär"],
    "Soeren Kjaer": ["Søren Kjær"],
    "Håkon Ås": ["Haakon Aas", "Hakon As"],
    "Haakon Aas": ["Håkon Ås"],
    "Đorđe Đurić": ["Djordje Djuric", "Dorde Duric"],
    "Djordje Djuric": ["Đorđe Đurić", "Ђорђе Ђурић"],
    "Ayşe Gül": ["Ayșe Guel", "AYSE GUL"],
    "Ayse Guel": ["Ayşe Gül"],
    "Nguyễn Văn Hùng": ["Nguyen Van Hung"],
    "Дмитрий Щукин": ["Dmitriy Shchukin", "Dmitry Schukin", "Dmitrij Ščukin", "Shchukin, Dmitrii"],
    "Юлия Хохлова": ["Yulia Khokhlova", "Julija Chochlowa", "Iuliia Hohlova"],
    "Иван Орлов": ["Иван Петрович Орлов", "Иван П. Орлов", "Ivan Petrovich Orlov"],
    "Иванов Пётр Ильич": ["Petr Ilyich Ivanov"],
    "Иванов Пётр Сергеевич": ["Pyotr Ivanov", "Петр Иванов"],
    "Alexey Vasilyev": ["Алексей Васильев", "ВАСИЛЬЕВ Алексей"],
    "Natalia Gorky": ["Наталья Горький", "Наталия Горький"],
    "Γιώργος Παπαδόπουλος": ["Giorgos Papadopoulos", "Yorgos Papadopulos"],
    "Eleni Christou": ["Ελένη Χρήστου"],
    "Seán O'Brien": ["Seán O’Brien", "Sean OBrien", "Seán O´Brien", "Seán Oʼbrien", "O'Brien, Sean"],
    "Seán O’Brien": ["Seán O'Brien"],
    "Sean OBrien": ["Seán O’Brien"],
    "Anne-Marie Roux": ["Anne Marie Roux", "Anne–Marie Roux", "Roux, Annemarie"],
    "Anne Marie Roux": ["Anne-Marie Roux", "Anne Roux", "Anne M. Roux", "Roux, Anne Marie", "Roux, Anne"],
    "John F. Doe": ["John Doe", "John F Doe", "Doe, John F."],
    "Jan van der Berg": ["van der Berg, Jan", "Berg, Jan van der"],
    "山田太郎": ["山田 太郎", "山田\u3000太郎", "山田,太郎"],
    "山田 太郎": ["山田太郎"],
    PHONE: [
        *("+491705550123", "+49-170-5550123", "+49 170 555 0123", "0170 5550123", "0170/555 01 23", "(0170) 5550123"),
        *("+49 (0)170 5550123", "0049 170 5550123", "011 49 170 5550123", "(+49) 170.555.0123", "491705550123"),
        *("1705550123", "491705550123.0", "+49\xa0170\u2011555\u20110123", "٠١٧٠٥٥٥٠١٢٣"),
        *("0170\n> 5550123", "+49 170 555 \r\n> > > 0123", "0170\n    # 5550123"),
    ],
    NATIONAL: [PHONE, "+49 (0) 170-5550123", "00491705550123", "491705550123", "1705550123", "01705550123"],
    "491705550123": [PHONE, NATIONAL],
    "tel:+1-415-555-0123": ["(415) 555-0123", "1-415-555-0123", "415.555.0123"],
    "(415) 555-0123": ["+1 415 555 0123", "+14155550123", "4155550123"],
    "+39 06 5550 1234": ["06 55501234", "+390655501234", "655501234"],
    "8 (916) 555-01-23": ["+7 916 555 01 23"],
    "+54 9 11 5555-0123": ["011 15-5555-0123"],
    "4711.0": ["4711"],
    "4711": ["4711.0"],
    "DE89 3704 0044 0532 0130 00": ["DE89370400440532013000", "DE89 3704 0044\n> 0532 0130 00"],
    "12 Main Street": ["12 Main\n>> Street"],
}


@pytest.mark.parametrize(("value", "text"), pairs(SAME))
def test_another_spelling_is_a_whole_hit_that_says_how_it_differs(value, text):
    [hit] = hits(value, f"see {text} today")
    assert (hit.kind, hit.match) == (MatchKind.SPELLING, text)
    assert hit.spelling


@pytest.mark.parametrize(
    ("value", "text", "how"),
    [
        (NAME, "Zoe Mueller", "without accents"),
        (NAME, "Zoe Müller", "without accents"),
        (NAME, "Zoė Müller", "with other accents"),
        ("Zak", "Żak", "with accents"),
        (NAME, "Zoe Émilie Muller", "with a middle name or initial, without accents"),
        ("Zoe Mueller", NAME, "with accents"),
        ("Zoe Mueller", "Zoe Muller", "with an umlaut spelled another way"),
        (NAME, "Muller, Zoe", "surname first, without accents"),
        (NAME, "Zoë\tMüller", "in neighbouring fields"),
        (NAME, "Zoë Mül\xadler", "with invisible characters"),
        (NAME, "`Zoë` `Müller`", "with Markdown's emphasis"),
        ("Anne Marie Roux", "Anne Roux", "without the full middle name"),
        ("O'Brien", "O’Brien", "with another apostrophe, or none"),
        ("Иван Орлов", "Ivan Orlov", "in Latin letters"),
        (PHONE, NATIONAL, "in national form"),
        (NATIONAL, PHONE, "in international form"),
    ],
)
def test_a_hit_names_its_spelling(value, text, how):
    assert hits(value, text)[0].spelling == how


WHOLE = {
    "Otto": [
        *("otto_notes.txt", "a%20Otto", json.dumps("a\nOtto"), "Otto's", "otto-notes.txt", "\x1b[31mOtto\x1b[m"),
        *(
            base64.b64encode(b"Dear Otto, hello").decode(),
            "给Otto的信",
            "/home/Otto/MyFiles2024/readMe",
            "Bottrop, Ottomotor and Otto",
        ),
    ],
    NAME: [
        *("invoiceZoeMueller2024.pdf", "Zoe-Mueller-Lebenslauf.pdf", "zoe.mueller@example.org", "Frau Müller, Zoë"),
        *("Dear Zoë\nMüller, thanks", "Frau Zoë Müller Berlin", "1\tZoë\tMüller\tBerlin", "N:Müller;Zoë;;;"),
        *("zoemueller@example.org", "mailto:zoe.mueller+shop@example.org", "q=to+zoe.mueller%40example.org"),
        *("| **Zoë** | **Müller** |", "Müller, Zoë and Schmidt, Anna", "Zoë Müller and Bob", "7, Zoë, Müller, Ulm"),
    ],
    "王伟": ["请给王伟打电话"],
    "김민수": ["김민수님께"],
    "ann@example.org": ["<ann@example.org>", "to ann@example.org.", "ann@example.org.eml", "q=to+ann%40example.org"],
    "4711": ["1,4711,2", "id=4711", "invoice-4711.pdf", "It is 4711."],
    PHONE: ["tel:+491705550123", "7,01705550123,8", "+49 30 5550199 0170 5550123", "2027-01-01 0170 5550123"],
    "Acme Inc.": ["Acme Inc. said", "Acme Inc"],
    "12.345.678 9": ["12.345.678 9"],
    "+49 30 55501234": ["49;30;55501234", "030.55501234"],
    "a.(b": ["A.(B"],
}


@pytest.mark.parametrize(("value", "text"), pairs(WHOLE))
def test_a_value_that_stands_alone_is_a_whole_hit(value, text):
    kinds = {hit.kind for hit in hits(value, text)}
    assert kinds
    assert MatchKind.INSIDE_WORD not in kinds


INSIDE = {
    "Otto": [
        *("Lotto", "Ottomotor", "Otto\xadmotor", "Otto=\nmotor", "Otto%C3%A9", "Hans-Otto", "jo.otto@example.org"),
        *("\x1b[31mOtto\x1b[mmotor", base64.b64encode(b"Der Ottomotor").decode(), "Ottoé"),
    ],
    "Ann": ["r8Kq2mXw0bQAIha7+TLW08n+ANn/nOC1zSky5uJd9pEv"],
    "Brien": ["O'Brien"],
    "Иванов": ["Иванова"],
    "customer-1": ["customer-12"],
    "4711": ["147110", "3.4711", "4711.25", "a4711f", "0c9e11aa-4711-4e0b", "ID=AB4711", "id=204711"],
    NAME: [
        *("Zoë Müllerson", "Zoë Müller-Lüdenscheid", "zoe mueller-luedenscheid", "Anna-Zoë Müller"),
        *("Zoe_Mueller-Luedenscheid.pdf", "zoe.mueller-luedenscheid@example.org"),
        *("Anna Müller, Zoë Schmidt", "1\tSchmidt\tZoë\nMüller\tAnna", "Schmidt, Zoë\nMüller, Anna"),
        *("anna-zoe.mueller@firma.example", "jo.zoe.mueller@example.org", "zoe.mueller.schmidt@example.org"),
        *("jo_zoe_mueller%40example.org", "zoe.mueller2@example.org", "**Anna Müller**, **Zoë Schmidt**"),
    ],
    "Mark Down": ["markdown", "import markdown"],
    "Ann Lee": ["Ann, Lee and Bob", "Ann, Lee, Tom, or Bob"],
    "ann@example.org": ["joann@example.org", "jo.ann@example.org", "ann@example.org.uk", "ann@example.organic"],
    PHONE: [
        *("+43 170 5550123", "0043 170 5550123", "+43 (0)170 5550123", "431705550123", "+49 170 55501234"),
        *("901705550123", "0.1705550123", "9fe3c1705550123ab07"),
    ],
    NATIONAL: ["017055501239", "x,17,0,55,50,123", 'd="M17.05 55.01 23"'],
    "+45 20 12 03 15": ["2012-03-15", "[20, 12, 0, 315]"],
    "+47 41 21 68 11": ["41.216.8.11"],
    "+1 222 222 2222": ["2" * 100],
    "Martin Ek": ["Martinek", "MARTINEK"],
}


@pytest.mark.parametrize(("value", "text"), pairs(INSIDE))
def test_a_value_inside_something_longer_is_marked(value, text):
    assert [hit.kind for hit in hits(value, text)] == [MatchKind.INSIDE_WORD]


APART = [
    *("Zoë,Marie,Müller", '"Zoë","Dr.","Müller"', "7\tMüller\t1990-05-17\tUlm\tZoë\t", "| Zoe | 4711 | Mueller |"),
    *("('Zoë', NULL, 'Müller')", "Зое;1990;Муллер", "<first>Zoë</first><id>7</id><last>Müller</last>"),
    *("Vorname: Zoë\nOrt: Ulm\nNachname: Müller", "Nom : Müller\nPrénom : Zoë", "Nombre\nZoë\nApellido\nMüller"),
    "Zoë,7,Müller,muellerz@example.org",
    json.dumps({"first_name": "Zoë", "gender": "f", "id": 7, "ip": "192.0.2.1", "last_name": "Müller"}, indent=8),
]


@pytest.mark.parametrize("text", APART)
def test_a_name_whose_parts_are_apart_in_one_record_is_shown_and_not_ticked(text):
    assert [(hit.kind, hit.spelling) for hit in hits(NAME, text)] == [(MatchKind.INSIDE_WORD, PARTS_APART)]


def test_parts_that_are_apart_are_found_across_the_border_of_a_block():
    row = f"\nZoë,{'x' * (MAX_APART_BYTES - 2)},Müller\n"
    for before_border in range(0, len(row), 7):
        assert len(hits(NAME, "." * (BLOCK_BYTES - before_border) + row + "." * 999)) == 1, before_border


@pytest.mark.parametrize("written", ["7531-8642-9753", "7531%2D8642%2D9753"])
def test_a_secret_between_the_parts_of_a_name_is_not_shown(written):
    found = Matcher([NAME], Secrets(["7531-8642-9753"])).search_text("f", f"Zoë,{written},Müller")
    assert found
    assert "8642" not in repr(found)


OTHERS = {
    NAME: [
        *("Zoë Möller", "Zoë Miller", "Chloë Müller", "I met Zoë. Müller left", "Anna Müller\nZoë Schmidt"),
        *("Zoë and Müller", "Zoë And Müller", "Zoë met Müller", "Zoë Schmidt Anna Müller", "Zoë Schmidt\nMüller Anna"),
        '{"first": "Anna", "last": "Müller"}, {"first": "Zoë", "last": "Schmidt"}',
        '{"name": "Zoë", "manager": "Müller"}',
        *("Zoë,Schmidt,Ulm\nAnna,Müller,Bonn", "Zoë,7,Müllerson", "Zoë Schmidt, Bob, Anna Müller", "Mazoë,7,Müller"),
        '{"first": "Zoë", "last": "Schmidt"}, {"first": "Anna", "last": "Müller"}',
        *("* Zoë\n* Müller", "| **Anna** | **Müller** |\n| **Zoë** | **Schmidt** |"),
    ],
    "Michael Bauer": ["Michal Bauer", "Michael Baur"],
    "Li Na": ["Lina"],
    "Zoë": ["Zö"],
    "Nguyễn Văn Hùng": ["Nguyễn Văn Hưng"],
    "王伟": ["王薇"],
    "zoe.mueller@example.org": ["zoe.muller@example.org", "zoe_mueller@example.org"],
    PHONE: ["+49 171 5550123"],
    "471100": ["47 11 00", "+49 47-1100"],
    "00471100": ["+47 1100"],
    "01.02.1990": ["1021990"],
    "192.168.10.200": ["192.16.810.200"],
}


@pytest.mark.parametrize(("value", "text"), pairs(OTHERS))
def test_someone_else_is_no_hit(value, text):
    assert hits(value, text) == []


@pytest.mark.parametrize("value", [*SAME, "Zoë", "Quentin Wax", "J. R. Doe", "zoë@example.org", "Արամ Սարգսյան"])
def test_each_described_spelling_is_found(value):
    for how, example in describe(value):
        assert [hit.kind for hit in hits(value, example)] == [MatchKind.SPELLING], (how, example)


def test_the_description_has_the_usual_spellings():
    assert {"Zoe Muller", "Zoe Mueller", "Müller, Zoë"} <= {each.example for each in describe(NAME)}
    assert ("in national form", NATIONAL) in describe(PHONE)
    assert describe("ann@example.org") == []


def test_the_description_invents_no_accents():
    assert describe("Kunde") == []
    assert "with accents" not in dict(describe("Jane Doe"))
    assert ("with accents", "Zoe Müller") in describe("Zoe Mueller")


@pytest.mark.parametrize(
    ("value", "start", "line", "fold"),
    [
        (ADDRESS, b"BEGIN:VEVENT\r\nATTENDEE:mailto:", ADDRESS.encode(), b"\r\n "),
        (NAME, b"BEGIN:VCARD\nFN:", NAME.encode(), b"\n\t"),
        (NAME, b"BEGIN:VEVENT\r\nSUMMARY:", "Müller\\, Zoë".encode(), b"\r\n "),
        (ADDRESS, b'{"output": "BEGIN:VCARD\\r\\nEMAIL:', ADDRESS.encode(), b"\\r\\n "),
        (NAME, b"dn: uid=7,dc=example\ncn:: ", base64.b64encode(NAME.encode()), b"\n "),
    ],
)
def test_a_line_may_be_folded_at_any_byte(value, start, line, fold):
    matcher = Matcher([value], Secrets())
    for place in range(1, len(line)):
        results = matcher.search("f", [start + line[:place] + fold + line[place:] + b"\n"])
        kinds = {result.kind for result in results if isinstance(result, Found)}
        assert kinds - {MatchKind.INSIDE_WORD}, place


def test_indented_lines_of_other_text_are_not_joined():
    assert hits("Otto", "cdn: a=b\nOt\n to") == []


def test_a_hit_inside_the_hit_of_another_value_is_left_out():
    def matches(text):
        return [hit.match for hit in Matcher([NAME, ADDRESS], Secrets()).search_text("f", text)]

    assert matches(f"{ADDRESS}\n" * 50) == [ADDRESS]
    assert matches(f"{ADDRESS} is Müller, Zoë") == ["Müller, Zoë", ADDRESS]
    assert matches(f"{ADDRESS}, zoe.mueller@firma.example") == ["zoe.mueller", ADDRESS]
    assert matches(f"{ADDRESS}.uk") == ["zoe.mueller", ADDRESS]


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("For Müller, Zoë (zoe_mueller, 0170/5550123)", "For […] ([…], […])"),
        ("Otto of the Ottomotor club, otto", "[…] of the Ottomotor club, […]"),
        ("Zoë Müllers request", "[…]s request"),
        ("See https://crm.example/?q=Zo%C3%AB+M%C3%BCller now", "See […] now"),
        (" ".join(["Otto", "oTTO", NAME] * 30), " ".join(["[…]"] * 90)),
        ("Zoë Möller called", "Zoë Möller called"),
    ],
)
def test_redaction_blanks_every_spelling(text, redacted):
    assert without_values(text, [NAME, PHONE, "Otto"]) == redacted
