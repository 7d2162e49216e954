"""A real llama.cpp and a real Ollama on loopback, serving a model of 135 million parameters.

    with Ollama(context_tokens=8192) as server:
        ...  # send `server.model` to `server.url`

| The conversation ends with | The reply is |
|---|---|
| A user's line such as `Call exec_command with {"cmd": "ls"}`, in a request with tools | That call |
| Anything else | `It is done.`, or JSON if the server applies a schema |

The line must end with its brace, and Sandgate's notes around it don't count. Give the arguments in the order of the
tool's schema, which llama.cpp enforces. In an answer's schema, use enums, booleans and strings with a `maxLength`,
because the model may never end any other value.

So small a model can't be relied on to choose a tool, but it can copy. The templates in `chat_templates/` therefore
render the whole request, then the worked examples in `examples.txt`, and then ask for a copy of the reply. The model
generates it, and the server parses it. The examples are in every prompt, so that a longer history never counts as
fewer tokens.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from scripts import model_fixtures
from tests.support.installation import eventually, scratch_folder

TEMPLATES = Path(__file__).with_name("chat_templates")
EXAMPLES = (TEMPLATES / "examples.txt").read_text()
MAX_REPLY_TOKENS = 128
TRAINED_CONTEXT_TOKENS = 8192


class _Server:
    model = "smollm2"

    def __init__(self, context_tokens):
        self.context_tokens = context_tokens

    def __enter__(self):
        assert (model_fixtures.MODEL_FOLDER / "made").exists(), "There is no model. Run `make backend-fixtures`."
        self._home = scratch_folder()
        self._port = model_fixtures.free_port()
        self.url = f"http://127.0.0.1:{self._port}/v1"
        with (self._home / "output.txt").open("w") as output:
            self._process = subprocess.Popen(
                self._command(), env=self._variables(), cwd=self._home, stdout=output, stderr=output, process_group=0
            )
        try:
            eventually(lambda: self._process.poll() is not None or model_fixtures.is_answering(f"{self.url}/models"))
            assert self._process.poll() is None, self.log()
            self._add_models()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        shutil.rmtree(self._home, ignore_errors=True)

    def log(self):
        return (self._home / "output.txt").read_text(errors="replace")

    def _add_models(self):
        pass


class LlamaCpp(_Server):
    def _command(self):
        options = {
            "--host": "127.0.0.1",
            "--port": self._port,
            "--model": model_fixtures.LLAMA_CPP_WEIGHTS,
            "--alias": self.model,
            "--chat-template-file": TEMPLATES / "llama_cpp.jinja",
            "--chat-template-kwargs": json.dumps({"examples": EXAMPLES}),
            "--ctx-size": self.context_tokens,
            "--parallel": 1,
            "--n-predict": MAX_REPLY_TOKENS,
            "--temp": 0,
            "--top-k": 1,
            "--threads": 2,
            "--poll": 0,
            "--flash-attn": "on",  # this build reads prompts several times faster with it
            "--device": "none",
            "--cache-ram": 1024,  # in MiB, for prompts that another has displaced
        }
        if self.context_tokens > TRAINED_CONTEXT_TOKENS:  # llama.cpp would cap the context at that
            options["--override-kv"] = f"llama.context_length=int:{self.context_tokens}"
            options["--rope-scaling"] = "yarn"
            options["--rope-scale"] = self.context_tokens / TRAINED_CONTEXT_TOKENS
            options["--yarn-orig-ctx"] = TRAINED_CONTEXT_TOKENS
        words = [str(word) for option in options.items() for word in option]
        return [model_fixtures.LLAMA_CPP / "bin/llama-server", "--offline", *words]

    def _variables(self):
        return {
            "PATH": os.defpath,
            "HOME": str(self._home),
            "MKL_NUM_THREADS": "2",
            # Threads that spin while they wait would take the cores from the other tests.
            "OMP_WAIT_POLICY": "passive",
            "KMP_BLOCKTIME": "0",
        }


class Ollama(_Server):
    """With `context_tokens=None`, Ollama chooses the size. It never gives more than `TRAINED_CONTEXT_TOKENS`."""

    model_without_tools = "smollm2-plain"

    def __init__(self, context_tokens=None):
        super().__init__(context_tokens)

    def _command(self):
        return [model_fixtures.OLLAMA / "bin/ollama", "serve"]

    def _variables(self):
        variables = model_fixtures.ollama_variables(self._home, self._port)
        variables["OLLAMA_KEEP_ALIVE"] = "-1"  # unloading the model would drop its cached prompt
        variables["OLLAMA_FLASH_ATTENTION"] = "0"  # this build reads prompts two or three times faster without it
        if self.context_tokens is not None:
            variables["OLLAMA_CONTEXT_LENGTH"] = str(self.context_tokens)
        return variables

    def _add_models(self):
        template = (TEMPLATES / "ollama.gotmpl").read_text()
        self._create(self.model, "{{ $examples := `" + EXAMPLES + "` }}" + template)
        self._create(self.model_without_tools, (TEMPLATES / "ollama_plain.gotmpl").read_text())

    def _create(self, name, template):
        parameters = {
            "num_predict": MAX_REPLY_TOKENS,
            "num_thread": 1,  # more would spin while they wait for each other
            "temperature": 0,
            "top_k": 1,  # /v1/chat/completions overrides the temperature with 1, unless the request names one
            "repeat_penalty": 1,  # the default punishes copying the arguments
        }
        lines = [f"FROM {model_fixtures.OLLAMA_WEIGHTS}", f'TEMPLATE """{template}"""']
        lines += [f"PARAMETER {key} {value}" for key, value in parameters.items()]
        (self._home / "Modelfile").write_text("\n".join(lines))
        command = [model_fixtures.OLLAMA / "bin/ollama", "create", name]
        result = subprocess.run(
            command, env=self._variables(), cwd=self._home, capture_output=True, text=True, timeout=120, check=False
        )
        assert result.returncode == 0, result.stderr
