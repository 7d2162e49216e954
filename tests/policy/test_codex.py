"""Codex's files, and its own engine as a reference."""

import json
import os
import random
import shlex
import subprocess

import pytest
from codex_cli_bin import bundled_codex_path

from apps.core.errors import BadRequest
from apps.policy.codex import Import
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


def test_sandgate_is_never_more_lenient_than_codex(tmp_path):
    chance, seen = random.Random(20), set()

    def choices(words):
        return chance.choice(words) if chance.random() < 0.7 else chance.sample(words, 2)

    for _ in range(15):
        patterns = [[choices(PROGRAMS), *(choices(WORDS[:5]) for _ in range(chance.randrange(3)))] for _ in range(8)]
        rules = [
            f"prefix_rule({json.dumps(each)}, {chance.choice(['allow', 'prompt', 'forbidden'])!r})" for each in patterns
        ]
        rules += ['host_executable("git", ["/usr/bin/git"])'] * chance.randrange(2)
        (tmp_path / "a.rules").write_text(text := "\n".join(rules))
        for _ in range(16):
            argv = [word if isinstance(word, str) else chance.choice(word) for word in chance.choice(patterns)]
            argv += chance.choices(WORDS, k=chance.randrange(3))
            if chance.random() < 0.4:
                index = chance.randrange(len(argv))
                argv[index] = chance.choice(WORDS if index else PROGRAMS)
            check = [
                bundled_codex_path(),
                "execpolicy",
                "check",
                "--resolve-host-executables",
                "--rules",
                tmp_path / "a.rules",
            ]
            environment = {"HOME": str(tmp_path), "CODEX_HOME": str(tmp_path), "PATH": os.environ["PATH"]}
            theirs = json.loads(subprocess.check_output([*OFFLINE, *check, "--", *argv], env=environment)).get(
                "decision"
            )
            # Under `untrusted`, only a rule can make it run unasked.
            ours = {
                approvals: try_command(Policy(rules=text, approval_policy=approvals), shlex.join(argv)).verdict
                for approvals in ("on-request", "untrusted")
            }
            acceptable = {"forbidden": {"deny"}, "prompt": {"ask", "deny"}}.get(theirs, {"allow", "ask", "deny"})
            assert set(ours.values()) <= acceptable and (ours["untrusted"] != "allow" or theirs == "allow"), (
                text,
                argv,
            )
            seen.add((theirs, ours["untrusted"]))
    assert {("allow", "allow"), ("prompt", "ask"), ("forbidden", "deny"), (None, "ask")} <= seen


def test_import_policy_saves_a_version_and_lists_what_it_left_out(cast, server, tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG)
    (tmp_path / "default.rules").write_text(RULES)
    arguments = ["import_policy", *map(str, sorted(tmp_path.iterdir())), "--project", cast.project.slug]
    output = server.cli(*arguments)
    left_out = output.partition("Not carried over:")[2]
    assert all(name in left_out for name in ("model", "on-failure", "writable_roots", "mcp_servers.docs"))
    assert "a-private-value" not in output and "Saved version 1" in output
    policy = cast.admin.get(f"/projects/{cast.project}/policy")
    assert (policy["sandbox_mode"], policy["rules"]) == ("read-only", RULES)
    assert (policy["network"]["allow"], policy["network"]["deny"]) == (["api.example.com"], ["**.ads.example"])

    (tmp_path / "default.rules").write_text(RULES + "prefix_rule(pattern=[])\n")
    refused = server.run(*arguments)
    assert refused.returncode == 1 and "default.rules, line 3: invalid pattern" in refused.stderr
    assert cast.admin.get(f"/projects/{cast.project}/policy") == policy


@pytest.mark.parametrize("saved", [lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n"), str.rstrip])
def test_files_as_editors_save_them_give_the_same_policy(saved):
    def imported(change):
        return Import(Policy(), [("config.toml", change(CONFIG).encode()), ("a.rules", change(RULES).encode())]).policy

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
        Import(Policy(), [("config.toml", text.encode())])
