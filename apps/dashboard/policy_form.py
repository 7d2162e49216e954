"""The form of the policy's editor, and the conversion between its fields and a policy."""

import re
from collections import defaultdict
from typing import Any

from django import forms

from apps.core.errors import BadRequest
from apps.core.host_names import clean_host, host_entry, is_address, trimmed
from apps.dashboard.forms import Form, Lines, Text
from apps.policy import document
from apps.policy.document import ApprovalPolicy, ListComment, Policy, SandboxMode
from apps.policy.request_rules import EXAMPLE_REQUEST_LINE, RequestRule, parse_request_line
from apps.policy.tools import EXAMPLE_TOOL_LINE, parse_line
from apps.policy.versions import check_rules

EXAMPLE_RULE = 'prefix_rule(pattern=["git", "push"], decision="prompt", justification="It publishes.")'
ALWAYS_PROTECTED = [name for name in document.PROTECTED_NAMES if name != ".git"]
CHECKBOXES = (
    "artifact_review",
    "rehearsal",
    "require_second_factor",
    "require_second_admin",
    "owner_approves",
    "registries",
)
LISTS = ("protected_paths", "tools", "allow", "deny", "hosts", "requests")
NETWORK_FIELDS = ("allow", "deny", "unlisted", "hosts", "registries", "requests")
KINDS_OF_REQUEST = [
    ("command", "Commands"),
    ("stdin", "Typed input"),
    ("patch", "Patches"),
    ("function", "Function calls"),
    ("mcp", "MCP tool calls"),
    ("network", "Connections"),
    ("request", "HTTP requests"),
    ("push", "Pushes"),
    ("pull_request", "Pull requests"),
    ("port", "Opening a port"),
    ("export", "Downloads"),
]


def _name_and_address(line: str) -> tuple[str, str]:
    words = line.replace("=", " ").split()
    if len(words) != 2:
        raise ValueError("type a name and then its address, as in git.internal 10.0.0.5")
    name, address = words
    if is_address(name) and not is_address(address):  # the order of /etc/hosts is accepted too
        address, name = words
    return clean_host(name), document.ip_address(address)


class ExplainedHosts(Lines):
    """Each entry is a host, with the comment beside it that says why it is allowed."""

    def parse_entry(self, text: str, comment: str) -> tuple[str, str]:
        return super().parse_entry(text, comment), comment.strip()


class RequestRules(Lines):
    """A line can end in a comment, but holds only one rule, whose methods have commas between them."""

    def _split_line(self, line: str) -> tuple[list[str], str]:
        rule, *comment = re.split(r"\s#", line, maxsplit=1)  # a # within the path is refused, not cut off
        return [trimmed(rule)] if trimmed(rule) else [], "".join(comment)


class PolicyForm(Form):
    based_on = forms.IntegerField(required=False, widget=forms.HiddenInput)
    sandbox_mode = forms.ChoiceField(
        widget=forms.RadioSelect,
        choices=[
            (SandboxMode.READ_ONLY, "read-only: every write to the workspace needs an escalation"),
            (SandboxMode.WORKSPACE_WRITE, "workspace-write: only protected paths need one"),
            (SandboxMode.FULL_ACCESS, "danger-full-access: the whole workspace is writable, and still nothing else"),
        ],
    )
    git_writes = forms.ChoiceField(
        label="Commits, branches and stashes",
        required=False,
        widget=forms.RadioSelect,
        choices=[
            ("free", "free: .git is writable where the workspace is the run's own"),
            ("ask", "ask: .git is protected, so each needs an escalation"),
        ],
        help_text="A run that works in a person's real folder always asks.",
    )
    protected_paths = Lines(
        document.protectable_path,
        label="More protected paths",
        rows=2,
        placeholder=".github/workflows",
        help_text=f"One a line, besides {', '.join(ALWAYS_PROTECTED)}. Each only where it exists.",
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
    owner_approves = forms.MultipleChoiceField(
        label="A run's owner may decide",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        choices=KINDS_OF_REQUEST,
        help_text="Other kinds of request need a second person. The audit log says when an owner decided.",
    )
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
        placeholder=f"docs/* read @docs.example.com\n{EXAMPLE_TOOL_LINE}",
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
    registries = forms.BooleanField(
        required=False,
        label="Package registries can be read after setup too",
        help_text="Only GET and HEAD, and only in a run whose own network allows them.",
    )
    pushes = forms.ChoiceField(
        label="Pushes with git",
        required=False,
        widget=forms.RadioSelect,
        choices=[
            ("ask", "ask: every push waits for a reviewer"),
            ("branches", "branches: one that only adds commits goes through, except to the default branch"),
        ],
        help_text="A forced push and a deletion always ask.",
    )
    requests = RequestRules(
        parse_request_line,
        label="Requests by method and path",
        rows=3,
        placeholder=f"{EXAMPLE_REQUEST_LINE}\ndeny DELETE git.example.com /**  # why",
        help_text="allow, ask or deny; methods or *; a host; and a path, where * is one part, and ** or a final * any "
        "number. The strictest match wins. With none, a forge's API can be read, and a write to it asks.",
    )
    hosts = Lines(
        _name_and_address,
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
        """Return the policy with the fields that were sent. What the request doesn't mention stays as it is."""
        changes = self._sent_values()
        changes["comments"] = self._merged_comments(policy, sent=set(changes))
        if "allow" in changes:
            explained_hosts = changes["allow"]
            changes["allow"] = [host for host, _ in explained_hosts]
            # Reversed, so that a host that is listed twice keeps its first note.
            changes["host_notes"] = {host: {"why": why} for host, why in reversed(explained_hosts)}
        for name in ("hosts", "tools"):
            if name in changes:
                changes[name] = dict(changes[name])
        network = policy.network.model_dump()
        for name in NETWORK_FIELDS:
            if name in changes:
                network[name] = changes.pop(name)
        changes["network"] = network
        return Policy.model_validate(policy.model_dump() | changes)

    def _sent_values(self) -> dict[str, Any]:
        sent = set(self.data)
        # A browser leaves out an unticked box. It always sends `based_on`, so with that every box counts as sent.
        if "based_on" in sent:
            sent.remove("based_on")
            sent.update(CHECKBOXES)
        return {name: value for name, value in self.cleaned_data.items() if name in sent}

    def _merged_comments(self, policy: Policy, *, sent: set[str]) -> list[Any]:
        """Return the comments typed in the lists that were sent, after the policy's comments in the other lists."""
        comments: list[Any] = [comment for comment in policy.comments if comment.list_name not in sent]
        for name in LISTS:
            if name in sent:
                comments += self._comments_in(name)
        return comments

    def _comments_in(self, name: str) -> list[dict[str, Any]]:
        field = self.fields[name]
        assert isinstance(field, Lines)
        entries = [_name_of(entry) for entry in self.cleaned_data[name]]
        entries.append("")  # for a comment that no entry follows
        comments = []
        for comment in field.comments:
            if comment.is_beside and name == "allow":
                continue  # it is stored as the host's note
            entry = entries[comment.entry_index]
            comments.append({"list_name": name, "entry": entry, "text": comment.text, "is_beside": comment.is_beside})
        return comments


def _name_of(entry: str | tuple[str, Any] | RequestRule) -> str:
    """Return the text by which a comment names its entry of a list."""
    if isinstance(entry, RequestRule):
        return entry.as_line()
    return entry if isinstance(entry, str) else entry[0]


def initial_values(policy: Policy) -> dict[str, Any]:
    """Return the policy as the form's fields show it."""
    network = policy.network
    lines_by_list = {
        "protected_paths": {path: path for path in policy.protected_paths},
        "allow": {entry: _allowed_host_line(policy, entry) for entry in network.allow},
        "deny": {entry: entry for entry in network.deny},
        "tools": {name: rule.as_line(name) for name, rule in sorted(policy.tools.items())},
        "hosts": {name: f"{name} {address}" for name, address in network.hosts.items()},
        "requests": {rule.as_line(): rule.as_line() for rule in network.requests},
    }
    values = policy.model_dump()
    values["unlisted"] = network.unlisted
    values["registries"] = network.registries
    for name, lines in lines_by_list.items():
        comments = [comment for comment in policy.comments if comment.list_name == name]
        values[name] = _with_comments(lines, comments)
    return values


def _allowed_host_line(policy: Policy, entry: str) -> str:
    note = policy.host_notes.get(entry)
    if note and note.why:
        return f"{entry}  # {note.why}"
    return entry


def _with_comments(line_by_entry: dict[str, str], comments: list[ListComment]) -> str:
    """Return a list's text, with each comment at its entry. A comment whose entry is not listed goes at the end."""
    above = defaultdict(list)
    beside = defaultdict(list)
    for comment in comments:
        if comment.entry not in line_by_entry:
            above[""].append(f"# {comment.text}")
        elif comment.is_beside and comment.list_name in ("deny", "hosts", "requests"):
            beside[comment.entry].append(f"# {comment.text}")
        else:
            above[comment.entry].append(f"# {comment.text}")
    lines = []
    for entry, line in line_by_entry.items():
        lines += above[entry]
        lines.append("  ".join([line, *beside[entry]]))
    return "\n".join(lines + above[""])
