import pytest

from apps.policy.actions import Action
from apps.policy.decide import Boundary, decide
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode

ACTIONS = [
    Action(kind="command"),
    Action(kind="command", escalated=True),
    Action(kind="stdin", chars="\x03rm -rf .git\n", escalated=True),
    Action(kind="stdin", chars="", escalated=True),
    Action(kind="function"),
]


@pytest.mark.parametrize(
    ("project", "run", "verdicts"),
    [
        ("on-request", "on-request", "allow ask ask allow allow"),
        ("on-request", "untrusted", "ask ask ask allow allow"),
        ("never", "on-request", "allow deny deny allow allow"),
        ("never", "untrusted", "deny deny deny allow allow"),
    ],
)
def test_the_stricter_of_the_runs_and_the_projects_policy_decides(project, run, verdicts):
    boundary = Boundary.of(0, Policy(approval_policy=project), SandboxMode.WORKSPACE_WRITE, ApprovalPolicy(run))
    assert [decide(boundary, action).verdict for action in ACTIONS] == verdicts.split()
