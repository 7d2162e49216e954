"""Codex's files, and its own engine as a reference."""

import json
import os
import random
import shlex
import subprocess

import pytest
from codex_cli_bin import bundled_codex_path

from apps.core.errors import BadRequest
from apps.policy.codex_import import CodexImport
from apps.policy.decide import try_command
from apps.policy.document import Policy
from tests.support.namespaces import OFFLINE

CONFIG = """\
model = "some-model"
sandbox_mode = "read-only"
approval_policy = "on-failure"

[sandbox_workspace_write]
writable_roots = ["/srv"]

[features.network_proxy]
enabled = true
domains = { "API.Example.com." = "allow", "**.ads.example" = "deny" }

[mcp_servers.docs]
env = { TOKEN = "a-private-value" }
"""
RULES = 'GIT = ["push", "fetch"]\nprefix_rule(pattern=["git", GIT], decision="prompt", match=["git push"])\n'
PROGRAMS = ["git", "rm", "ls", "env", "sh", "/usr/bin/git", "/opt/git"]
WORDS = ["push", "log", "-rf", "-C", "-c", "a b", "", "$x", "*", "git", "A=1", "it's", "--"]


def random_pattern(chance):
    def word_or_alternatives(words):
        return chance.choice(words) if chance.random() < 0.7 else chance.sample(words, 2)

    program = word_or_alternatives(PROGRAMS)
    arguments = [word_or_alternatives(WORDS[:5]) for _ in range(chance.randrange(3))]
    return [program, *arguments]


def random_rules(chance, patterns):
    rules = []
    for pattern in patterns:
        decision = chance.choice(["allow", "prompt", "forbidden"])
        rules.append(f"prefix_rule({json.dumps(pattern)}, {decision!r})")
    if chance.randrange(2):
        rules.append('host_executable("git", ["/usr/bin/git"])')
    return "\n".join(rules)


def random_command(chance, patterns):
    """Return a command that matches one of the patterns, or nearly does."""
    argv = [word if isinstance(word, str) else chance.choice(word) for word in chance.choice(patterns)]
    argv += chance.choices(WORDS, k=chance.randrange(3))
    if chance.random() < 0.4:
        index = chance.randrange(len(argv))
        argv[index] = chance.choice(WORDS if index else PROGRAMS)
    return argv


def codex_decision(rules_file, argv):
    check = [bundled_codex_path(), "execpolicy", "check", "--resolve-host-executables", "--rules", rules_file]
    home = str(rules_file.parent)
    environment = {"HOME": home, "CODEX_HOME": home, "PATH": os.environ["PATH"]}
    output = subprocess.check_output([*OFFLINE, *check, "--", *argv], env=environment)
    return json.loads(output).get("decision")


def test_sandgate_is_never_more_lenient_than_codex(tmp_path):
    chance = random.Random(20)
    rules_file = tmp_path / "a.rules"
    seen = set()
    for _ in range(15):
        patterns = [random_pattern(chance) for _ in range(8)]
        text = random_rules(chance, patterns)
        rules_file.write_text(text)
        for _ in range(16):
            argv = random_command(chance, patterns)
            theirs = codex_decision(rules_file, argv)
            # Under `untrusted`, only a rule can make it run unasked.
            ours = {
                approvals: try_command(Policy(rules=text, approval_policy=approvals), shlex.join(argv)).verdict
                for approvals in ("on-request", "untrusted")
            }
            acceptable = {"forbidden": {"deny"}, "prompt": {"ask", "deny"}}.get(theirs, {"allow", "ask", "deny"})
            assert set(ours.values()) <= acceptable, (text, argv)
            assert ours["untrusted"] != "allow" or theirs == "allow", (text, argv)
            seen.add((theirs, ours["untrusted"]))
    assert {("allow", "allow"), ("prompt", "ask"), ("forbidden", "deny"), (None, "ask")} <= seen


def test_import_policy_saves_a_version_and_lists_what_it_left_out(cast, server, tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG)
    (tmp_path / "default.rules").write_text(RULES)
    arguments = ["import_policy", *map(str, sorted(tmp_path.iterdir())), "--project", cast.project.slug]
    output = server.cli(*arguments)
    left_out = output.partition("Not carried over:")[2]
    assert all(name in left_out for name in ("model", "on-failure", "writable_roots", "mcp_servers.docs"))
    assert "a-private-value" not in output
    assert "Saved version 1" in output
    policy = cast.admin.get(f"/projects/{cast.project}/policy")
    assert (policy["sandbox_mode"], policy["rules"]) == ("read-only", RULES)
    assert (policy["network"]["allow"], policy["network"]["deny"]) == (["api.example.com"], ["**.ads.example"])

    (tmp_path / "default.rules").write_text(RULES + "prefix_rule(pattern=[])\n")
    refused = server.run(*arguments)
    assert refused.returncode == 1
    assert "default.rules, line 3: invalid pattern" in refused.stderr
    assert cast.admin.get(f"/projects/{cast.project}/policy") == policy


@pytest.mark.parametrize("saved", [lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n"), str.rstrip])
def test_files_as_editors_save_them_give_the_same_policy(saved):
    def imported(change):
        return CodexImport(
            Policy(), [("config.toml", change(CONFIG).encode()), ("a.rules", change(RULES).encode())]
        ).policy

    assert imported(saved) == imported(str)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('\nsandbox_mode = "open"', "line 2: sandbox_mode must be one of"),
        ("a = \n", "line 1"),
        ("\n", "is empty"),
        ('[features.network_proxy.domains]\n"https://a.example/" = "allow"', "line 2: this is a URL"),
    ],
)
def test_a_bad_config_is_refused_with_its_line(text, words):
    with pytest.raises(BadRequest, match=words):
        CodexImport(Policy(), [("config.toml", text.encode())])
