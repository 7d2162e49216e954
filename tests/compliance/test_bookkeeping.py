"""A trace doesn't take Sandgate's own sizes, times, ids and digests for a person's number."""

import hashlib
import json

import pytest

from apps.compliance.search.results import Found
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.stored_values import search_value, without_own_numbers
from apps.core.masking import Secrets
from apps.policy.actions import Action, ActionKind
from apps.runs.models import Run
from tests.support.searching import SANDBOX

DIGEST = hashlib.sha256(b"zoe@example.org").hexdigest()


def matches(value, stored):
    results = search_value(Searcher([value], Secrets(), SANDBOX), "", stored)
    return [result.match for result in results if isinstance(result, Found)]


def test_a_files_size_id_and_digest_are_no_hits_but_its_content_is(cast):
    script = "true" + " " * 467
    bystander = cast.owner.start("! sh run.sh", files={"run.sh": script})
    cast.reviewer.decide(bystander.rehearsed())
    bystander.wait()
    holder = cast.owner.finish("true", files={"customer.txt": "Customer 471"})
    file_id = Run.objects.get(id=bystander.id).environment.files[0].id
    own_numbers = [str(len(script)), "100644", file_id[-7:], hashlib.sha256(script.encode()).hexdigest()[10:17]]

    hits = cast.officer.trace(values=own_numbers)["hits"]
    assert {hit["match"] for hit in hits if hit["run_id"] == holder.id} == {"exact"}
    # The notice of a request has a link, whose port and id are text like any other.
    in_bystander = [hit["context"] for hit in hits if hit["run_id"] == bystander.id]
    assert [context for context in in_bystander if context["where"] != "A notice"] == []


def test_the_names_and_ignore_rules_of_deleted_files_are_still_found(cast):
    files = {"zoe@example.org.txt": "", ".gitignore": "ada@example.org"}
    cast.owner.finish("rm *.txt .gitignore", files=files)
    hits = cast.officer.trace(values=["zoe@example.org", "ada@example.org"])["hits"]
    for store in ("snapshots", "workspace"):
        in_index = [hit["context"] for hit in hits if hit["store"] == store and "index.json" in hit["context"]["where"]]
        assert {context["match"] for context in in_index} == {"zoe@example.org", "ada@example.org"}


def test_a_number_in_a_tools_arguments_is_found_also_in_the_audit_log():
    action = Action(kind=ActionKind.FUNCTION, arguments={"customer": {"id": 4711, "size": [4712]}}, size=4713)
    entry = without_own_numbers({"request": action.as_json(), "exit_code": 4713})
    for stored in (action, entry):
        assert [matches(value, stored) for value in ("4711", "4712", "4713")] == [["4711"], ["4712"], []]


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (DIGEST, {"customer": DIGEST}),
        (DIGEST, [DIGEST, f"Their hash is {DIGEST}."]),
        (DIGEST[:16], {"customer": DIGEST}),
        (DIGEST[:27], {"customer": f"cus_{DIGEST[:27]}"}),
        ("4711", {"record": "4711".rjust(40, "0")}),
        ("4711", json.dumps({"order": "ab4711" + DIGEST[6:]})),
    ],
)
def test_peoples_own_hashes_and_long_numbers_are_found_once(value, stored):
    assert matches(value, stored) == [value]
