"""The policy editor's presets, and its fields for work that leaves a run."""

from typing import get_args

import pytest
from playwright.sync_api import expect

from apps.dashboard.policy_form import PolicyForm
from apps.policy.document import ApprovalKind, NetworkPolicy, Policy
from apps.policy.new_projects import FIRST_POLICY
from apps.policy.presets import PRESETS, matching_preset
from apps.policy.versions import current_policy

RULES = 'prefix_rule(["rm"], "forbidden")'


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def in_force(page, title):
    return page.get_by_text(f"The policy in force matches {title}.")


def test_the_editor_has_a_field_for_every_key_and_kind_of_request():
    keys = {*Policy.model_fields, *NetworkPolicy.model_fields} - {"network", "host_notes", "comments"}
    assert keys <= set(PolicyForm.base_fields)
    assert [kind for kind, _ in PolicyForm.base_fields["owner_approves"].choices] == list(get_args(ApprovalKind))


def test_a_new_project_and_an_older_one_each_match_a_preset():
    assert matching_preset(FIRST_POLICY).title == "Coding"
    assert matching_preset(Policy()).title == "Ask before git writes"
    assert matching_preset(Policy(git_writes="free", network={"registries": True, "unlisted": "allow"})) is None


@pytest.mark.slow
def test_each_preset_is_saved_and_keeps_the_hosts_the_rules_and_what_is_typed(cast, visit):
    cast.set_policy(rules=RULES, approval_policy="untrusted", network={"allow": ["kept.example"]})
    page = visit(cast.admin, f"/projects/{cast.project}/policy/")
    expect(in_force(page, "no preset")).to_be_visible()
    page.get_by_label("Denied hosts").fill("typed.example")
    for preset in PRESETS:
        before = current_policy(cast.project.id)
        button(page, preset.title).click()
        expect(page.get_by_text(f"The editor now holds {preset.title}, which changed")).to_be_visible()
        expect(page.get_by_role("button", pressed=True)).to_have_accessible_name(preset.title)
        assert current_policy(cast.project.id) == before
        button(page, "Save policy").click()
        expect(in_force(page, preset.title)).to_be_visible()
    _, policy = current_policy(cast.project.id)
    assert policy.rules == RULES
    assert policy.network.allow == ["kept.example"]
    assert policy.network.deny == ["typed.example"]


@pytest.mark.slow
def test_a_preset_goes_through_the_replay_and_the_second_admin(cast, visit):
    cast.add("second", "admin")
    cast.as_new_project(require_second_admin=True)
    cast.owner.start("!true").pending()
    page = visit(cast.admin, f"/projects/{cast.project}/policy/")
    button(page, "Locked down").click()
    button(page, "Save policy").click()
    expect(page.get_by_role("row", name="true ask → deny")).to_be_visible()
    expect(page.get_by_role("button", pressed=True)).to_have_accessible_name("Locked down")
    button(page, "Save with these changes").click()
    expect(page.get_by_text("+ git_writes: ask")).to_be_visible()
    assert matching_preset(current_policy(cast.project.id)[1]).title == "Coding"


@pytest.mark.slow
def test_request_rules_and_owners_kinds_are_saved_named_when_bad_and_cleared(cast, visit):
    page = visit(cast.admin, f"/projects/{cast.project}/policy/")
    rules = page.get_by_label("Requests by method and path")
    rules.fill("deny * a.example /**\nallow GET a.example /docs#top")
    page.get_by_label("Pull requests").check()
    button(page, "Save policy").click()
    expect(page.get_by_text("Line 2: a path has no space, ? or #")).to_be_visible()

    rules.fill("Allow post, patch A.example /issues/**  # triage")
    button(page, "Save policy").click()
    expect(page.get_by_text("Version 1.")).to_be_visible()
    expect(rules).to_have_value("allow POST,PATCH a.example /issues/**  # triage")
    assert current_policy(cast.project.id)[1].owner_approves == ["pull_request"]

    rules.fill("")
    page.get_by_label("Pull requests").uncheck()
    button(page, "Save policy").click()
    expect(page.get_by_text("Version 2.")).to_be_visible()
    assert current_policy(cast.project.id)[1] == Policy()
