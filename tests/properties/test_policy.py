import shlex

from hypothesis import given
from hypothesis import strategies as st

from apps.core.host_names import Destination
from apps.policy.actions import Action
from apps.policy.decide import Boundary, decide
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode
from apps.policy.network import RunNetwork
from tests.support.generated import examples

STRICTNESS = ["allow", "ask", "deny"]
# Each text costs a process to compile, so there are few, and the other settings vary freely.
ALLOWING = 'prefix_rule(["git"])\nprefix_rule(["rm"])\nprefix_rule(["ls"])\nprefix_rule(["rm", "-rf", "x"])\n'
PROMPTING = 'prefix_rule(["git", "push"], "prompt")\nprefix_rule(["rm", "-rf"], "prompt")\n'
FORBIDDING = 'prefix_rule(["rm", ["-rf", "-fr"]], "forbidden")\nnetwork_rule("b.test", "https", "forbidden")\n'
WITHOUT_FORBIDDING = ["", ALLOWING, ALLOWING + PROMPTING]
WITH_FORBIDDING = [*(rules + FORBIDDING for rules in WITHOUT_FORBIDDING), FORBIDDING + PROMPTING + ALLOWING]

HOSTS = ["a.test", "www.a.test", "b.test"]
ENTRIES = [*HOSTS, "a.test:443", "a.test:8080", "b.test:8080"]
PATTERNS = st.sampled_from([*ENTRIES, "*.a.test", "**.a.test"])
DESTINATIONS = [Destination(host, port) for host in (*HOSTS, "c.test") for port in (80, 443, 8080, 22)]
LISTS = st.lists(st.sampled_from(ENTRIES), min_size=1, max_size=3)
OPEN = RunNetwork(access="enabled")
NETWORKS = st.one_of(
    st.sampled_from([RunNetwork(), OPEN]),
    LISTS.map(lambda hosts: RunNetwork(access="restricted", allowed_domains=hosts)),
    LISTS.map(lambda hosts: RunNetwork(access="restricted", blocked_domains=hosts)),
)
MODES = st.sampled_from(SandboxMode)
APPROVALS = st.sampled_from(ApprovalPolicy)

JOINTS = st.sampled_from(["; ", " && ", " || ", " | ", "\n", " & "])
WRAPPINGS = [
    *(f"{wrapper} {{}}".format for wrapper in ("env A=1", "sudo -u me", "timeout 5", "nohup", "command", "xargs -n 1")),
    *(lambda command, shell=shell: f"{shell} {shlex.quote(command)}" for shell in ("sh -c", "bash -lc", "eval")),
]
SURROUNDINGS = ["{}", "{}", "A=1 {}", "({})", "{{ {}; }}", "echo $({})", "if true; then {}; fi", "{} >f", "cat <({})"]


def commands(*simple):
    def disguise(command, wrappings, surrounding):
        for wrap in wrappings:
            command = wrap(command)
        return surrounding.format(command)

    wrappings = st.lists(st.sampled_from(WRAPPINGS), max_size=2)
    return st.sampled_from(simple) | st.builds(
        disguise, st.sampled_from(simple), wrappings, st.sampled_from(SURROUNDINGS)
    )


FORBIDDEN = commands("rm -rf x", "/bin/rm -fr x", "'rm' \"-rf\" x", "r\\m -r'f'")
COMMANDS = commands("ls", "git log", "git push", "git $X", "rm x", "rm -rf x", "touch x", "sh", "echo 'rm -rf x'")


def policies(rules=(*WITHOUT_FORBIDDING, *WITH_FORBIDDING)):
    lists = st.lists(PATTERNS, max_size=2)
    return st.builds(
        Policy,
        rules=st.sampled_from(rules),
        sandbox_mode=MODES,
        approval_policy=APPROVALS,
        network=st.fixed_dictionaries({"allow": lists, "deny": lists, "unlisted": st.sampled_from(STRICTNESS)}),
        tools=st.sampled_from(["read", "draft", "commit", "forbidden"]).map(lambda name: {"tool": {"class": name}}),
    )


def running(script, escalated):
    return Action(kind="command", command=script, escalated=escalated)


def every_action(script):
    return [
        *(running(script, escalated) for escalated in (False, True)),
        *(Action(kind="patch", escalated=escalated) for escalated in (False, True)),
        Action(kind="stdin", chars=f"{script}\n"),
        Action(kind="function", name="tool"),
        *(Action(kind="network", host=each.host, port=each.port) for each in DESTINATIONS),
    ]


def strictness(policy, action, *choices):
    """Return how strict the verdict is. Without a run's choices, the policy alone decides."""
    choices = choices or (policy.sandbox_mode, policy.approval_policy, OPEN)
    boundary = Boundary.of(0, policy, *choices)
    return STRICTNESS.index(decide(boundary, action).verdict)


@examples(100)
@given(policies(WITH_FORBIDDING), COMMANDS, JOINTS, FORBIDDEN, JOINTS, COMMANDS, st.booleans())
def test_a_forbidden_rule_wins_over_all_else(policy, before, joint, forbidden, other_joint, after, escalated):
    script = before + joint + forbidden + other_joint + after
    actions = [running(script, escalated), running(forbidden, escalated), Action(kind="setup", command=script)]
    actions += [Action(kind="stdin", chars=f"{script}\n"), Action(kind="network", host="b.test", port=443)]
    assert {STRICTNESS[strictness(policy, action)] for action in actions} == {"deny"}


@examples(150)
@given(policies(), COMMANDS, JOINTS, COMMANDS, st.booleans())
def test_a_chain_is_judged_at_least_as_strictly_as_each_of_its_commands(policy, first, joint, second, escalated):
    chain = strictness(policy, running(first + joint + second, escalated))
    parts = [strictness(policy, running(each, escalated)) for each in (first, second)]
    assert chain >= max(parts)


@examples(80)
@given(policies(), MODES, APPROVALS, NETWORKS, COMMANDS)
def test_nothing_that_a_run_chooses_loosens_its_projects_policy(policy, mode, approvals, network, script):
    assert Boundary.of(0, policy, mode, approvals).mode == min(mode, policy.sandbox_mode, key=list(SandboxMode).index)
    for action in every_action(script):
        assert strictness(policy, action, mode, approvals, network) >= strictness(policy, action), action


@examples(60)
@given(policies(WITHOUT_FORBIDDING), PATTERNS, COMMANDS)
def test_forbidding_or_denying_more_loosens_nothing(policy, denied, script):
    network = policy.network.model_copy(update={"deny": [*policy.network.deny, denied]})
    narrower = policy.model_copy(update={"rules": policy.rules + FORBIDDING, "network": network})
    for action in every_action(script):
        assert strictness(narrower, action) >= strictness(policy, action), action


@examples(200)
@given(NETWORKS, NETWORKS)
def test_a_network_within_another_admits_nothing_more(inner, outer):
    admits_more = any(inner.admits(each) and not outer.admits(each) for each in DESTINATIONS)
    assert not (inner.is_within(outer) and admits_more)
    assert inner.is_within(inner)
