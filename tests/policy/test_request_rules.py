import pytest
from pydantic import ValidationError

from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Boundary, decide
from apps.policy.document import Policy
from apps.policy.forges import is_forge
from apps.policy.request_rules import RequestRule, parse_request_line


def verdict(lines, method, path, *, policy=None, **facts):
    policy = Policy(network={"requests": [parse_request_line(line) for line in lines]}, **(policy or {}))
    boundary = Boundary.of(1, policy, policy.sandbox_mode, policy.approval_policy)
    is_read = method in ("GET", "HEAD")
    action = Action(
        kind=ActionKind.REQUEST, host="a.test", port=443, method=method, path=path, is_read=is_read, **facts
    )
    return decide(boundary, action).verdict


@pytest.mark.parametrize(
    "path",
    [
        *("/admin/users", "/admin", "/admin/", "/admin/users?x=1", "/ADMIN/users", "//admin/users", "/./admin/users"),
        *("/x/../admin/users", "/x/%2e%2e/admin/users", "/x/..%2fadmin/users", "/%61dmin/users", "/%2561dmin/users"),
        *("/admin;v=1/users", "/x/..;/admin/users", "/x\\..\\admin/users", "/admin%2Fusers", "/admin#/x", "/admin%20/"),
        *("/admin/../public", "/x//../admin", "/../admin", "/admin%00/x"),
    ],
)
@pytest.mark.parametrize("pattern", ["/admin", "/admin/*", "/admin/**", "/admin/"])
def test_a_rule_that_denies_covers_every_spelling_of_its_path(pattern, path):
    assert verdict([f"deny * a.test {pattern}"], "GET", path) == "deny"


@pytest.mark.parametrize("path", ["/", "/administrator", "/x/admin", "/x?next=/admin", "/x?a=/../admin"])
def test_a_rule_that_denies_leaves_other_paths_alone(path):
    assert verdict(["deny * a.test /admin"], "GET", path) == "allow"


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("/repos/*/*/issues", "/repos/team/app/issues", "allow"),
        ("/repos/*/*/issues", "/repos/team/app/issues?x=/../y", "allow"),
        ("/repos/*/*/issues", "/repos/team/app/%69ssues", "allow"),
        ("/repos/*/*/issues", "/repos/team/app/hooks/issues", "ask"),
        ("/repos/*/*/issues", "/repos/team/app%2Fhooks/issues", "ask"),
        ("/repos/*/*/issues", "/repos/team/app/issues/1", "ask"),
        ("/repos/*/*/issues/*", "/repos/team/app/issues/1/comments", "allow"),
        ("/repos/*/*/issues/**", "/repos/team/app/issues", "allow"),
        ("/repos/**/comments", "/repos/team/app/issues/1/comments", "allow"),
        ("/issues/**", "/issues/../hooks", "ask"),
        ("/issues/**", "/issues/%2e%2e/hooks", "ask"),
        ("/issues/**", "/issues/%252e%252e/hooks", "ask"),
        ("/issues/**", "/hooks/../issues/1", "ask"),
        ("/issues/**", "/issues/..;/hooks", "ask"),
        ("/issues/**", "/Issues/1", "ask"),
        ("/projects/team%2Fapp/issues", "/projects/team%2fapp/issues", "allow"),
    ],
)
def test_a_rule_that_allows_covers_a_path_only_if_every_server_reads_it_so(pattern, path, expected):
    assert verdict([f"allow POST a.test {pattern}"], "POST", path, is_forge=True) == expected


def test_the_strictest_match_wins_in_any_order():
    lines = ["allow * a.test /**", "ask POST,PUT a.test /a/**", "deny PUT a.test /a/b"]
    for rules in (lines, lines[::-1]):
        assert [verdict(rules, method, "/a/b") for method in ("GET", "POST", "PUT", "put")] == [
            "allow",
            "ask",
            "deny",
            "deny",
        ]


def test_a_rule_for_get_covers_head_and_a_rule_for_another_host_or_port_covers_nothing():
    assert verdict(["deny GET a.test /x"], "HEAD", "/x") == "deny"
    assert verdict(["deny GET b.test /x", "deny GET a.test:8443 /x"], "GET", "/x") == "allow"


def test_a_method_that_the_request_asks_for_in_place_of_its_own_is_judged_too():
    lines = ["allow POST a.test /**", "deny DELETE a.test /**"]
    assert verdict(lines, "POST", "/x") == "allow"
    assert verdict(lines, "POST", "/x", other_methods=["DELETE"]) == "deny"


@pytest.mark.parametrize(
    "path",
    ["/repos/o/r/git/refs/heads/main", "/repos/o/r/contents/a", "/repos/o/r/pulls/1/MERGE", "/api/graphql.json"],
)
def test_a_wide_rule_does_not_let_a_forges_api_do_what_a_push_does(path):
    wide = ["allow * a.test /**"]
    named = [*wide, f"allow PUT a.test {path}"]
    assert verdict(wide, "PUT", "/repos/o/r/issues/1", is_forge=True) == "allow"
    assert verdict(wide, "PUT", path, is_forge=True) == "ask"
    assert verdict(named, "PUT", path, is_forge=True) == "allow"
    assert verdict(named, "PUT", path, is_forge=True, policy={"artifact_review": True}) == "ask"


def test_which_hosts_are_forges():
    hosts = ["api.github.com", "gitlab.com", "git.test", "api.git.test", "notgithub.com", "www.git.test"]
    assert [is_forge(host, ["git.test"]) for host in hosts] == [True, True, True, True, False, False]


def test_a_line_as_people_type_it_gives_the_same_rule():
    rule = RequestRule(host="a.test", methods=["GET", "POST"], path="/x/**", decision="ask")
    assert parse_request_line("  Ask  get, Post\tA.test.  /x/** ") == rule
    assert parse_request_line(rule.as_line()) == rule


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"methods": ["PSOT"]}, "is not an HTTP method"),
        ({"methods": []}, "at least 1"),
        ({"path": "api/x"}, "starts with /"),
        ({"path": "/x?a=1"}, "doesn't look at the query"),
        ({"path": "/repos/{owner}/x"}, "write * for a part"),
        ({"host": "https://a.test/x"}, "type only the host"),
    ],
)
def test_a_rule_that_could_never_match_is_refused_with_the_cause(fields, cause):
    with pytest.raises(ValidationError) as raised:
        RequestRule(**{"host": "a.test", "decision": "deny", **fields})
    assert cause in str(raised.value)
