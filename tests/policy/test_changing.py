"""Replaying a draft, and the second admin."""

from apps.policy.document import Policy, differences
from tests.policy.test_in_runs import put


def test_a_draft_is_replayed_over_past_actions_and_nothing_is_saved(cast, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    cast.owner.finish(f"ls\nls\ntrue\ncurl -s {upstream.url()}", network="enabled")
    cast.teammate.start("!make test").pending()
    draft = {"rules": 'prefix_rule(["ls"], "forbidden")\nprefix_rule(["make"])'}
    replay = cast.admin.post(f"/projects/{cast.project}/policy/replay", **draft).json()
    changes = [(each["action"], each["before"], each["after"], each["times"]) for each in replay["changes"]]
    assert changes == [
        ("make test", "ask", "allow", 1),
        ("ls", "allow", "deny", 2),
        (f"connect to {upstream.entry()}", "allow", "ask", 1),
    ]
    assert (replay["replayed"], replay["changed"]) == (6, 4)
    assert cast.admin.get(f"/projects/{cast.project}/policy")["rules"] == ""


def test_any_change_can_take_a_second_admin(cast, server, tmp_path):
    path = f"/projects/{cast.project}/policy"
    assert "Add a second admin" in put(cast, require_second_admin=True).text
    second = cast.add("second", "admin")
    assert put(cast, require_second_admin=True).status_code == 200
    turning_off = put(cast)
    other = put(cast, require_second_admin=True, rehearsal=False)
    (tmp_path / "a.toml").write_text('sandbox_mode = "read-only"')
    assert "waits for an admin" in server.cli("import_policy", str(tmp_path / "a.toml"), "--project", cast.project.slug)
    assert turning_off.status_code == 202
    assert cast.admin.get(path)["require_second_admin"]
    assert "- require_second_admin: true" in second.web.get(f"{path}/proposals/{turning_off.json()['id']}/").text

    def approve(person, reply):
        return person.post(f"{path}/proposals/{reply.json()['id']}/decision", decision="approve").status_code

    assert approve(cast.admin, turning_off) == 403
    assert approve(second, turning_off) == 200
    assert approve(second, other) == 409
    assert not cast.admin.get(path)["require_second_admin"]
    assert f"approved by {second.name}" in second.web.get(f"{path}/").text


def test_the_diff_shows_a_rule_that_an_unusual_line_break_turns_into_a_comment():
    rules = '# Never{}prefix_rule(["rm"], "forbidden")\n'
    before = Policy(rules=rules.format("\n"))
    after = Policy(rules=rules.format("\u2028"))
    assert '- rules: prefix_rule(["rm"], "forbidden")' in differences(before, after)
