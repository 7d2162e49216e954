"""A first run that needs no model, and shows each part of the job."""

from apps.accounts.access import Access
from apps.backends.catalog import DEFAULT_BACKEND
from apps.lifecycle.start import start_run
from apps.llm import playbook
from apps.policy.versions import current_policy
from apps.runs.content import AgentConfig, Part, SetupCommand
from apps.runs.creation import NewEnvironment, NewRun
from apps.runs.models import Run

GREETING = b'def greet(name):\n    return f"Helo, {name}!"\n'
TEST = b"""import unittest

from greeting import greet


class GreetingTest(unittest.TestCase):
    def test_greets_by_name(self):
        self.assertEqual(greet("world"), "Hello, world!")
"""
RULES = b"# Rules for every agent that works here\n\n- Keep functions short.\n"
SETUP = "echo outputs/ > .gitignore && git init -q && git add . && git commit -qm 'Add a greeting'"
FIX = """\
# This is a real sandbox, and a fixed script stands in for the model. First, the project's test fails.
python3 -B -m unittest
# Inside the workspace the agent works freely, so this fix needs nobody's approval.
sed -i 's/Helo/Hello/' greeting.py && python3 -B -m unittest && git diff --color
"""
COMMIT_THEN_ASK = """\
# Neither does a commit, which stays in this run. A push would ask.
git switch -c fix-greeting && git commit -am 'Fix the greeting'
# The boundary is enforced, not just requested: .agents, which instructs every later agent, is read-only.
echo '- Run the tests before each commit.' >> .agents/rules.md
# To keep this bug from coming back, I want to add a rule for later agents.
!echo '- Run the tests before each commit.' >> .agents/rules.md
"""
ASK_TO_COMMIT = """\
# The boundary is enforced, not just requested: under this project's policy, .git is read-only.
git commit -am 'Fix the greeting'
# To commit, I need write access to .git.
!git commit -am 'Fix the greeting'
"""
END = """\
# Files in outputs/ become artifacts when the turn ends.
git log --patch > outputs/history.txt && git log --oneline --color
# That was the whole job. Your decision is in the audit log, and history.txt is listed under Artifacts.
"""


def start_tour(*, access: Access, project_id: str) -> Run:
    _, policy = current_policy(project_id)
    is_git_protected = ".git" in policy.protected_names(is_own_workspace=True)
    script = FIX + (ASK_TO_COMMIT if is_git_protected else COMMIT_THEN_ASK) + END
    environment = NewEnvironment(
        files=[("greeting.py", GREETING), ("test_greeting.py", TEST), (".agents/rules.md", RULES)],
        setup_commands=[SetupCommand(command=SETUP, cwd="/workspace")],
    )
    new = NewRun(
        agent=AgentConfig(model=playbook.NAME),
        environment=environment,
        messages=[[Part(text=script)]],
        title="Tour: fix a test, then ask a reviewer",
        is_tour=True,
        backend=DEFAULT_BACKEND,
    )
    return start_run(access=access, project_id=project_id, new=new)
