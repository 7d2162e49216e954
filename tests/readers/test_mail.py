import gzip

import pytest

from tests.support.data_files import mail_of, mailbox_of
from tests.support.documents import zipped
from tests.support.searching import places, search

NAME = "Zoë Müller"
ADDRESS = "zoe.mueller@example.org"


@pytest.mark.parametrize("encoding", ["quoted-printable", "base64", "8bit"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1", "utf-16", "utf-7"])
def test_a_body_is_read_in_any_encoding(encoding, charset):
    encoded = f"Please write to {NAME} at {ADDRESS}".encode(charset)
    options = {"maintype": "text", "subtype": "plain", "params": {"charset": charset}, "cte": encoding}
    assert set(places(mail_of(encoded, **options), NAME, ADDRESS)) == {"the body in f"}


def test_a_wrongly_declared_character_set_hides_nothing():
    mail = mail_of(NAME.encode(), maintype="text", subtype="plain", params={"charset": "koi8-r"})
    assert places(mail, NAME) == ["the body in f"]


def test_headers_are_read():
    mail = mail_of(headers={"Cc": f"{NAME} <other@example.org>", "Subject": "Über customer-4711"})
    assert b"Zo\xc3" not in mail
    assert places(mail, NAME, "customer-4711") == ["the header Subject in f", "the header Cc in f"]
    assert places(f"From: {NAME}\nSubject: Hi\n\n".encode("cp1252"), NAME) == ["the header From in f"]


def test_a_hit_names_its_message_and_attachment():
    forwarded = mail_of(attachments={"Kündigung.zip": zipped({"a.txt": NAME})})
    box = mailbox_of(mail_of(), mail_of(attachments={"old.eml": forwarded}))
    assert places(box, NAME) == ["a.txt in the attachment Kündigung.zip in the attachment old.eml in message 2 in f"]


def test_an_attached_message_is_read():
    mail = b"From: a@example.com\nSubject: Fwd\nContent-Type: message/rfc822\n\n" + mail_of(NAME, cte="base64")
    assert places(mail, NAME) == ["the body of an attached message in f"]


def test_an_attachment_that_cannot_be_read_is_named():
    _, [gap] = search(mail_of(attachments={"call.mp3": b"ID3\x04\0"}), NAME)
    assert gap.where == "the attachment call.mp3 in f"


@pytest.mark.parametrize("before", [b"\xef\xbb\xbf", b"1234    \n", b"\r\n"])
def test_mail_is_recognised_as_programs_save_it(before):
    assert places(before + mail_of(NAME, cte="base64"), NAME) == ["the body in f"]


def test_a_malformed_mail_is_listed():
    mail = mail_of(attachments={"a.zip": zipped({"a": NAME})}).replace(b"boundary", b"border")
    assert "malformed" in search(mail, NAME)[1][0].why


def test_a_file_without_a_name_is_not_called_the_body():
    content = mail_of(gzip.compress(NAME.encode()), maintype="application", subtype="gzip")
    assert places(content, NAME) == ["an attachment in f"]
