"""A first run that needs no model, and shows each part of the job."""

from apps.accounts.access import Access
from apps.backends.catalog import DEFAULT_BACKEND
from apps.lifecycle.start import start_run
from apps.llm import playbook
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
SETUP = "echo outputs/ > .gitignore && git init -q && git add . && git commit -qm 'Add a greeting'"
SCRIPT = """\
# This is a real sandbox, and a fixed script stands in for the model. First, the project's test fails.
python3 -B -m unittest
# Inside the workspace the agent works freely, so this fix needs nobody's approval.
sed -i 's/Helo/Hello/' greeting.py && python3 -B -m unittest && git diff --color
# The boundary is enforced, not just requested: .git is read-only.
git commit -am 'Fix the greeting'
# To commit, I need write access to .git.
!git commit -am 'Fix the greeting'
# Files in outputs/ become artifacts when the turn ends.
git log --patch > outputs/history.txt && git log --oneline --color
# That was the whole job. Your decision is in the audit log, and history.txt is listed under Artifacts.
"""


def start_tour(*, access: Access, project_id: str) -> Run:
    environment = NewEnvironment(
        files=[("greeting.py", GREETING), ("test_greeting.py", TEST)],
        setup_commands=[SetupCommand(command=SETUP, cwd="/workspace")],
    )
    new = NewRun(
        agent=AgentConfig(model=playbook.NAME),
        environment=environment,
        messages=[[Part(text=SCRIPT)]],
        title="Tour: fix a test, then ask to commit",
        is_tour=True,
        backend=DEFAULT_BACKEND,
    )
    return start_run(access=access, project_id=project_id, new=new)
