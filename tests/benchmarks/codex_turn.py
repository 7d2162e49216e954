"""Plays a script to the real `codex exec`, and prints its times as JSON.

The benchmark starts this in a network namespace of its own, where only loopback exists.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from codex_cli_bin import bundled_codex_path

from tests.benchmarks.script import first_result_time, play, step_times
from tests.support.model_server import ModelServer
from tests.support.namespaces import bring_up_loopback

CONFIG = """
model_provider = "stand_in"
sandbox_mode = "workspace-write"
web_search = "disabled"
analytics.enabled = false
model_providers.stand_in = {{ name = "stand-in", base_url = "{url}", wire_api = "responses" }}
"""


def main():
    bring_up_loopback()
    model = ModelServer()
    script = play(model)
    with tempfile.TemporaryDirectory() as scratch:
        home, workspace = Path(scratch, "home"), Path(scratch, "workspace")
        home.mkdir()
        (home / "config.toml").write_text(CONFIG.format(url=model.url))
        subprocess.run(["git", "init", "-q", workspace], check=True)
        program, began = bundled_codex_path(), time.perf_counter()
        result = subprocess.run(
            [program, "exec", "--model", script.name, "Go."],
            cwd=workspace,
            env={"HOME": str(home), "CODEX_HOME": str(home), "PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
            timeout=300,
        )
    if result.returncode:
        sys.exit(f"codex exec failed:\n{result.stderr[-2000:]}")
    print(json.dumps([first_result_time(script, began), step_times(script)]))


if __name__ == "__main__":
    main()
