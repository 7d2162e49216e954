import json
import os
import subprocess

import pytest
from django.db import transaction

from apps.audit import log as audit
from apps.audit import merkle
from apps.audit.models import Entry
from apps.audit.offline import RECEIPT_KIND
from apps.audit.signatures import Signer, Unverified
from apps.audit.signed_rows import next_chain, proof_holder
from apps.exports import audit_export
from apps.exports.audit_words.catalog import PHRASES
from config import verify
from tests.audit.exports import FORMATS, assert_valid_ocsf, check, export, records
from tests.audit.test_tampering import tampering
from tests.support.installation import SANDGATE

NOWHERE = {"SANDGATE_DATA_DIR": "/proc/nowhere", "PYTHONPATH": os.getcwd()}


@pytest.fixture
def key(cast):
    """The verifier key of a log that has three entries with the action `hold.placed`."""
    with transaction.atomic():
        for reason in ("first", "second", "third"):
            audit.record("hold.placed", actor=cast.officer.user, project_id=cast.project.id, reason=reason)
    return cast.officer.get("/audit/checkpoint")["key"]


def holds(cast, format_name):
    """Return the export's heading, if it has one, and its three rows."""
    lines = export(cast.officer, format_name, action="hold.").splitlines(keepends=True)
    return b"".join(lines[:-3]), lines[-3:]


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_filtered_export_verifies_with_no_settings_and_says_what_it_covers(cast, key, tmp_path, format_name):
    path = tmp_path / "export"
    path.write_bytes(export(cast.officer, format_name, action="hold.", since="2020-01-01"))

    def verify():
        return subprocess.run([SANDGATE, "verify", path, "--key", key], env=NOWHERE, capture_output=True, text=True)

    done = verify()
    assert done.returncode == 0, done.stderr
    assert "All 3 rows are as exported" in done.stdout
    assert f"Projects: {cast.project.slug}. Filters: action = hold., since = 2020-01-01." in done.stdout
    path.write_bytes(path.read_bytes().replace(b"second", b"other"))
    done = verify()
    assert done.returncode == 1
    assert "does not verify. Row 2 was changed" in done.stderr


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_changed_added_moved_or_removed_row_is_caught(cast, key, format_name):
    heading, (one, two, three) = holds(cast, format_name)
    _, (_, _, of_another_export) = holds(cast, "jsonl" if format_name == "ocsf" else "ocsf")
    check(heading + one + two + three + b"\r\n", key)
    for rows, words in [
        ([one, two.replace(b"Placed a legal hold", b"Released a hold"), three], "Row 2 was changed"),
        ([one, two, three.replace(b"third", b"fourth")], "Row 3 was changed"),
        ([one, two, three.replace(b'hold."', b'"')], "signature doesn't match"),
        ([two, three], "Row 1 was changed, added or moved, or a row before it was removed"),
        ([one, three], "Row 2"),
        ([one, two], "cut short"),
        ([one, two, three[:-20]], "cut short"),
        ([two, one, three], "Row 1"),
        ([one, one, two, three], "Row 2"),
        ([one, two, three, three], "Row 4"),
        ([one, two, of_another_export], "Row 3"),
        ([one, b"\xff" + two, three], "not UTF-8"),
        ([], "nothing in it is signed"),
    ]:
        with pytest.raises(Unverified, match=words):
            check(heading + b"".join(rows), key)


def test_swapped_columns_and_a_repeated_field_are_caught(cast, key):
    heading, rows = holds(cast, "csv")
    with pytest.raises(Unverified, match="Row 1"):
        check(heading.replace(b"reason,result", b"result,reason") + b"".join(rows), key)
    _, (one, *rest) = holds(cast, "jsonl")
    with pytest.raises(Unverified, match="Row 1"):
        check(b"".join([b'{"actor": "someone else", ' + one[1:], *rest]), key)


def test_a_field_that_is_put_before_the_signed_one_in_a_receipt_is_caught():
    fields = {"kind": RECEIPT_KIND, "erasure_id": "erasure_1", "status": "incomplete", "checked_at": "noon"}
    receipt = json.dumps(Signer(bytes(32)).document(fields)).encode()
    check(receipt)
    with pytest.raises(Unverified, match="comes twice"):
        check(b'{"status": "complete", ' + receipt[1:])


@pytest.mark.parametrize("format_name", ["jsonl", "ocsf"])
def test_making_the_chain_anew_needs_the_servers_key(cast, key, format_name):
    rows = records(export(cast.officer, format_name, action="hold."))[1:]
    signature = proof_holder(rows[-1])["signature"]
    chain = ""
    for row in rows:
        del proof_holder(row)["chain"], proof_holder(row)["signature"]
        chain = next_chain(chain, row)
        proof_holder(row).update(chain=chain, signature=None)
    adjusted = signature | {"chain": chain, "rows": 2}
    for signed, words in [
        (signature, "not the ones that were signed"),
        (adjusted, "signature doesn't match"),
        (Signer(bytes(32)).document(adjusted), "another key"),
    ]:
        proof_holder(rows[-1])["signature"] = signed
        with pytest.raises(Unverified, match=words):
            check("\n".join(map(json.dumps, rows)).encode(), key)


@pytest.mark.parametrize("change", ["actor_name = 'someone else'", "sealed_salted_details = 'damaged'"])
def test_an_export_does_not_vouch_for_an_entry_that_was_changed_in_the_database(cast, key, change):
    entries = Entry.objects.filter(project_id=cast.project.id, action="hold.placed").order_by("id")
    changed = entries[1]

    def exported():
        chain = audit_export._Chain(exported_by="a", exported_at="b", projects=[], filters={})
        return b"".join(audit_export._chunks(entries, audit_export.FORMATS["jsonl"], chain))

    check(exported(), key)
    with tampering(f"UPDATE audit_entry SET {change} WHERE id = '{changed.id}'"):
        content = exported()
    assert len(records(content)) == 3
    with pytest.raises(Unverified, match=f"did not vouch for 1 of its entries then. The first is {changed.id}"):
        check(content, key)


def test_any_set_of_leaves_is_checked_against_the_root():
    frontier = merkle.Frontier()
    completed = {}
    for size in range(1, 8):
        completed[size - 1] = frontier.append(bytes([size - 1]))
        for chosen in range(1, 2**size):
            leaves = {index: bytes([index]) for index in range(size) if chosen >> index & 1}
            needed = {last: completed[last] for _, last in merkle.subtrees_around(sorted(leaves), 0, size)}
            assert merkle.are_included(leaves, size, frontier.root, needed)
            for index in leaves:
                assert not merkle.are_included(leaves | {index: b"other"}, size, frontier.root, needed)


def test_the_fields_that_programs_read_keep_their_names_and_places(cast, key):
    documented = "id,time,actor,action,project_id,run_id,subject_id,exception,commitment,details"
    for format_name in ("jsonl", "csv"):
        rows = records(export(cast.officer, format_name, action="hold."))
        assert [",".join(list(row)[:10]) for row in rows] == [documented] * 3
    reply = cast.officer.http.get("/api/v1/audit/export", params={"format": "xml"})
    assert reply.status_code == 400
    assert "'ocsf'" in reply.text


def test_a_reason_stays_text_in_a_spreadsheet_and_a_huge_cell_still_verifies(cast, key):
    with transaction.atomic():
        details = {"reason": "=1+1\n=2+2", "more": "\ud800\0" + "x" * 200_000}
        audit.record("hold.released", actor=cast.officer.user, project_id=cast.project.id, **details)
    content = export(cast.officer, "csv", action="hold.released")
    check(content, key)
    assert records(content)[0]["reason"] == "'=1+1 ⏎ =2+2"


@pytest.mark.parametrize("format_name", FORMATS)
def test_an_untouched_export_verifies_whatever_its_text(cast, key, format_name):
    texts = ["\r", "a\r\nb", '"', '""\n"', "\ufeff", "\x1a\x85\u2028", "\udc80", " ,", "'1", "\\", "\0", "😀"]
    with transaction.atomic():
        for text in texts:
            details = {"reason": text, text: [1.0, 1e22, 2**70]}
            audit.record("hold.released", actor=cast.officer.user, project_id=cast.project.id, **details)
    findings = check(export(cast.officer, format_name, action="hold.released"), key).findings
    assert f"All {len(texts)} rows are as exported" in findings[1]


def test_every_action_has_words_and_is_valid_ocsf_even_with_no_details(cast):
    with transaction.atomic():
        for action in PHRASES:
            audit.record(action, actor=cast.officer.user, project_id=cast.project.id, subject_id="unknown_1")
    events = records(export(cast.officer, "ocsf", actor=cast.officer.name))
    for event in events:
        assert_valid_ocsf(event)
    messages = {event["metadata"]["event_code"]: event["message"] for event in events}
    assert messages == {action: phrase.label for action, phrase in PHRASES.items()}
    with pytest.raises(AssertionError):
        assert_valid_ocsf(events[0] | {"not_in_ocsf": 1})


def test_ocsf_has_a_class_for_commands_connections_requests_and_sign_ins(cast, upstream):
    rule = {"host": "api.test", "methods": ["DELETE"], "path": "/**", "decision": "deny"}
    cast.set_policy(network=upstream.network("api.test", requests=[rule], deny=["127.0.0.1"]))
    command = (
        f"curl -s -X DELETE {upstream.url(path='/a?b=c')}; curl -s --noproxy '' {upstream.url('127.0.0.1')}; exit 2"
    )
    cast.owner.finish(command, network="enabled")
    cast.teammate.web.cookies.delete(next(iter(cast.teammate.cookies)))
    cast.teammate.web.post("/accounts/login/", data={"login": cast.owner.name, "password": "a wrong one"})
    events = {}
    for event in records(export(cast.officer, "ocsf")):
        assert_valid_ocsf(event)
        events[event["class_uid"], event["activity_name"]] = event
    assert events[1007, "Launch"]["process"]["cmd_line"] == command
    assert events[1007, "Terminate"]["exit_code"] == 2
    assert events[4001, "Open"]["dst_endpoint"]["hostname"] == "api.test"
    assert events[4001, "Refuse"]["dst_endpoint"]["ip"] == "127.0.0.1"
    assert events[4002, "Delete"]["disposition"] == "Blocked"
    assert events[4002, "Delete"]["http_request"]["url"]["path"] == "/a"
    assert events[3002, "Logon"]["user"]["name"] == cast.owner.name
    assert events[3002, "Logon"]["status"] == "Failure"
    assert events[6003, "turn.completed"]["actor"] == {"app_name": "Sandgate"}


def test_the_verifier_prints_no_control_code_from_a_file(cast, key, tmp_path, capsys):
    rows = records(export(cast.officer, "jsonl", action="hold."))
    rows[-1]["signature"] = Signer(bytes(32)).document(rows[-1]["signature"] | {"exported_by": "\x1b[2J"})
    (path := tmp_path / "export").write_text("\n".join(map(json.dumps, rows)))
    verify.main([str(path)])
    printed = capsys.readouterr().out
    assert "Compare that key" in printed
    assert "\x1b" not in printed
