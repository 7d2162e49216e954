"""The fields of the policy's editor."""

from collections import defaultdict
from typing import Any

from django import forms

from apps.core.errors import BadRequest
from apps.core.hosts import clean_host, host_entry, is_address
from apps.dashboard.forms import Form, Lines, Text
from apps.policy import document
from apps.policy.document import ApprovalPolicy, ListComment, Policy, SandboxMode
from apps.policy.tools import EXAMPLE, parse_line
from apps.policy.versions import check_rules

EXAMPLE_RULE = 'prefix_rule(pattern=["git", "push"], decision="prompt", justification="It publishes.")'
BOXES = ("artifact_review", "rehearsal", "require_second_factor", "require_second_admin")
LISTS = ("protected_paths", "tools", "allow", "deny", "hosts")
NETWORK_FIELDS = ("allow", "deny", "unlisted", "hosts")


def _mapping(line: str) -> tuple[str, str]:
    if len(words := line.replace("=", " ").split()) != 2:
        raise ValueError("type a name and then its address, as in git.internal 10.0.0.5")
    words = words[::-1] if is_address(words[0]) and not is_address(words[1]) else words  # as in /etc/hosts
    return clean_host(words[0]), document.ip_address(words[1])


class ExplainedHosts(Lines):
    def entry(self, text: str, comment: str) -> tuple[str, str]:
        return super().entry(text, comment), comment.strip()


class PolicyForm(Form):
    based_on = forms.IntegerField(required=False, widget=forms.HiddenInput)
    sandbox_mode = forms.ChoiceField(
        widget=forms.RadioSelect,
        choices=[
            (SandboxMode.READ_ONLY, "read-only: every write to the workspace needs an escalation"),
            (SandboxMode.WORKSPACE_WRITE, "workspace-write: only protected paths, such as .git, need one"),
            (SandboxMode.FULL_ACCESS, "danger-full-access: the whole workspace is writable, and still nothing else"),
        ],
    )
    protected_paths = Lines(
        document.protectable,
        label="More protected paths",
        rows=2,
        placeholder=".github/workflows",
        help_text=f"One a line, besides {', '.join(document.PROTECTED_NAMES)}. Each only where it exists.",
    )
    approval_policy = forms.ChoiceField(
        widget=forms.RadioSelect,
        choices=[
            (ApprovalPolicy.ON_REQUEST, "on-request: escalations and 'prompt' rules wait for a reviewer"),
            (ApprovalPolicy.UNTRUSTED, "untrusted: whatever no rule allows waits too"),
            (ApprovalPolicy.NEVER, "never: nothing waits, and what would is denied"),
        ],
    )
    approval_timeout_seconds = forms.IntegerField(
        label="Seconds to decide",
        min_value=1,
        max_value=document.MAX_APPROVAL_SECONDS,
        help_text="After this a request expires as denied. A day is 86400.",
    )
    approvals_required = forms.IntegerField(label="People who must approve", min_value=1, required=False)
    artifact_review = forms.BooleanField(
        required=False, label="Hold artifacts and changes until a reviewer approves them"
    )
    rehearsal = forms.BooleanField(required=False, label="Rehearse each command that asks, on a throwaway copy")
    require_second_factor = forms.BooleanField(required=False, label="Reviewers need a second factor")
    require_second_admin = forms.BooleanField(
        required=False, label="A second admin approves each change of this policy"
    )
    auto_review = forms.ChoiceField(
        label="Auto-review, for runs that ask for it",
        required=False,
        choices=[
            ("off", "off"),
            ("advise", "advise: a model advises a person"),
            ("decide", "decide: a model can approve and deny"),
        ],
    )
    auto_review_model = forms.CharField(
        label="Its model", required=False, max_length=200, help_text="At the project's endpoint."
    )
    rules = Text(
        rows=8,
        code=True,
        required=False,
        strip=False,
        max_length=document.MAX_RULES_LENGTH,
        placeholder=EXAMPLE_RULE,
        help_text=f"As in Codex's .rules files, such as {EXAMPLE_RULE}. The strictest match wins.",
    )
    tools = Lines(
        parse_line,
        label="Classes of functions and MCP tools",
        rows=4,
        placeholder=f"docs/* read @docs.example.com\n{EXAMPLE}",
        help_text="A function, SERVER/TOOL or SERVER/*; then read, draft, commit or forbidden; then, if you like, "
        "reversible or irreversible, a rate, and the server's @host. A commit asks, as does an MCP tool with no class.",
    )
    allow = ExplainedHosts(
        host_entry,
        commas=True,
        label="Allowed hosts",
        rows=4,
        placeholder="api.example.com  # why it is needed",
        help_text="host (ports 80 and 443) or host:port. *.x covers subdomains, and **.x also x. After #, say why.",
    )
    deny = Lines(
        host_entry, commas=True, label="Denied hosts", rows=4, help_text="No approval lifts a denial. After #, say why."
    )
    unlisted = forms.ChoiceField(
        label="Other hosts",
        required=False,
        choices=[("ask", "ask: hold the connection for a reviewer"), ("deny", "deny"), ("allow", "allow")],
    )
    setup_network = forms.ChoiceField(
        label="During setup",
        required=False,
        choices=[
            ("registries", "registries: package indexes and git hosts too"),
            ("public", "public: any host that isn't denied"),
            ("none", "none: no network"),
        ],
    )
    hosts = Lines(
        _mapping,
        commas=True,
        label="Private addresses",
        rows=2,
        placeholder="git.internal 10.0.0.5",
        help_text="A name and its address: the only way to a private one. The name must still be allowed.",
    )

    def clean_rules(self) -> str:
        try:
            check_rules(Policy(rules=self.cleaned_data["rules"]))
        except BadRequest as error:
            raise forms.ValidationError(error.message) from error
        return self.cleaned_data["rules"]

    def applied_to(self, policy: Policy) -> Policy:
        """What the request doesn't mention stays. A browser leaves out an unticked box, but sends `based_on`."""
        sent = {*self.data, *BOXES * ("based_on" in self.data)} - {"based_on"}
        given = {name: value for name, value in self.cleaned_data.items() if name in sent}
        given["comments"] = [each for each in policy.comments if each.list_name not in given]
        given["comments"] += [comment for name in LISTS if name in given for comment in self._comments_in(name)]
        if "allow" in given:
            given["host_notes"] = {entry: {"why": why} for entry, why in reversed(given["allow"])}
            given["allow"] = [entry for entry, _ in given["allow"]]
        given |= {name: dict(given[name]) for name in ("hosts", "tools") if name in given}
        network = policy.network.model_dump() | {name: given.pop(name) for name in NETWORK_FIELDS if name in given}
        return Policy.model_validate(policy.model_dump() | given | {"network": network})

    def _comments_in(self, name: str) -> list[dict[str, Any]]:
        field = self.fields[name]
        assert isinstance(field, Lines)
        entries = [each if isinstance(each, str) else each[0] for each in self.cleaned_data[name]] + [""]
        return [
            {"list_name": name, "entry": entries[index], "text": text, "is_beside": is_beside}
            for index, text, is_beside in field.comments
            if not (is_beside and name == "allow")  # that is the host's note
        ]


def as_typed(policy: Policy) -> dict[str, Any]:
    network, whys = policy.network, {entry: note.why for entry, note in policy.host_notes.items() if note.why}
    lists = {
        "protected_paths": {path: path for path in policy.protected_paths},
        "allow": {entry: f"{entry}  # {whys[entry]}" if entry in whys else entry for entry in network.allow},
        "deny": {entry: entry for entry in network.deny},
        "tools": {name: rule.as_line(name) for name, rule in sorted(policy.tools.items())},
        "hosts": {name: f"{name} {address}" for name, address in network.hosts.items()},
    }
    typed = policy.model_dump() | {"unlisted": network.unlisted}
    for name, lines in lists.items():
        typed[name] = _with_comments(lines, [each for each in policy.comments if each.list_name == name])
    return typed


def _with_comments(lines: dict[str, str], comments: list[ListComment]) -> str:
    """`lines` are by entry. A comment whose entry is not among them goes at the end."""
    above, beside = defaultdict(list), defaultdict(list)
    for comment in comments:
        if comment.entry not in lines:
            above[""].append(f"# {comment.text}")
        elif comment.is_beside and comment.list_name in ("deny", "hosts"):
            beside[comment.entry].append(f"# {comment.text}")
        else:
            above[comment.entry].append(f"# {comment.text}")
    typed = []
    for entry, line in lines.items():
        typed += above[entry]
        typed.append("  ".join([line, *beside[entry]]))
    return "\n".join(typed + above[""])
