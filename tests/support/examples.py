"""Running a page's example, or another program, as its reader would: in a process of its own."""

import atexit
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.installation import eventually, scratch_folder

CHECKOUT = Path(__file__).parents[2]
NODE_MODULES = Path(sys.prefix) / "node/node_modules"


def example(page, language="python", number=0):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)[number]


class Program:
    """It has a home of its own, no tracing, and only our servers' addresses."""

    def __init__(self, source, person, *, name="example.py", home=None, python=sys.executable, **variables):
        self.home = home or scratch_folder()
        (self.home / name).write_text(source)
        if name.endswith(".mjs"):
            (self.home / "node_modules").symlink_to(NODE_MODULES)
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "SANDGATE_URL": person.url,
            "SANDGATE_API_KEY": person.token,
            "OPENAI_BASE_URL": f"{person.url}/v1",
            "OPENAI_API_KEY": person.token,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            **variables,
        }
        command = ["node" if name.endswith(".mjs") else python, name]
        self.process = subprocess.Popen(
            command, cwd=self.home, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        atexit.register(self.process.kill)

    def asks(self, reviewer):
        """Waits for its oldest pending request."""

        def pending():
            assert self.process.poll() is None, self.process.stdout.read()
            return reviewer.get("/approvals", status="pending")["data"]

        return eventually(pending)[0]

    def finish(self, code=0):
        output = self.process.communicate(timeout=120)[0]
        assert self.process.returncode == code, output
        return output
