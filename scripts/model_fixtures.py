"""Installs llama.cpp and Ollama from conda-forge, and makes the small model that the tests serve with them."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx2

from apps.core import programs
from scripts import system_packages
from scripts.backend_fixtures import FIXTURES, make

# Each has a prefix of its own. In a shared one, Ollama loads llama.cpp's ggml libraries and crashes.
LLAMA_CPP = programs.tools_prefix().with_name("sandgate-llama-cpp")
OLLAMA = programs.tools_prefix().with_name("sandgate-ollama")
PACKAGES = {LLAMA_CPP: "llama.cpp=9222=cpu*", OLLAMA: "ollama=0.24.0=cpu*"}

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPOSITORY_FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
MODEL_FOLDER = FIXTURES / "model"
LLAMA_CPP_WEIGHTS = MODEL_FOLDER / "f32.gguf"
OLLAMA_WEIGHTS = MODEL_FOLDER / "q8_0.gguf"
# Each server reads prompts fastest in its own format: this llama.cpp has MKL but no AVX, and Ollama has AVX.
FORMATS = {LLAMA_CPP_WEIGHTS: "F32", OLLAMA_WEIGHTS: "Q8_0"}
# Ollama's converter doesn't know how this model splits text. With its default, the model can't copy JSON.
TOKENIZER = "tokenizer.ggml.pre=str:smollm"
TIMEOUT_SECONDS = 300


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def ollama_variables(home: Path, port: int) -> dict[str, str]:
    """Return the whole environment for an Ollama that keeps its files in `home` and stays on loopback."""
    return {"PATH": os.defpath, "HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}


def is_answering(url: str) -> bool:
    with contextlib.suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False, timeout=5).is_success
    return False


def _is_installed(package: str, prefix: Path) -> bool:
    return any((prefix / "conda-meta").glob(f"{package.replace('=', '-')}.json"))


def _run(*command: str | Path, variables: dict[str, str] | None = None) -> None:
    """Run a command, and show its output only if it fails."""
    result = subprocess.run(
        command, env=variables, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if result.returncode != 0:
        sys.exit(f"This failed: {' '.join(map(str, command))}\n{result.stdout}{result.stderr}")


@contextlib.contextmanager
def _running_ollama(home: Path) -> Iterator[dict[str, str]]:
    """Run Ollama's server, and yield the environment with which its other commands reach it."""
    port = free_port()
    variables = ollama_variables(home, port)
    log = home / "output.txt"
    with log.open("w") as output:
        server = subprocess.Popen([OLLAMA / "bin/ollama", "serve"], env=variables, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not is_answering(f"http://127.0.0.1:{port}/api/version"):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"Ollama did not start:\n{log.read_text()}")
            time.sleep(0.2)
        yield variables
    finally:
        server.kill()
        server.wait()


def _convert_to_gguf(weights: Path, home: Path) -> Path:
    """Convert with Ollama, because llama.cpp's converter needs PyTorch."""
    modelfile = home / "Modelfile"
    modelfile.write_text(f"FROM {weights}\n")
    with _running_ollama(home) as variables:
        _run(OLLAMA / "bin/ollama", "create", "converted", "--file", modelfile, variables=variables)
    return next(blob for blob in (home / ".ollama/models/blobs").iterdir() if _is_gguf(blob))


def _is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def make_model(target: Path) -> None:
    from huggingface_hub import hf_hub_download  # the tests import this module, and don't need it

    with tempfile.TemporaryDirectory(dir=target) as scratch:
        home = Path(scratch)
        for name in REPOSITORY_FILES:
            hf_hub_download(REPOSITORY, name, local_dir=home / "weights")
        converted = _convert_to_gguf(home / "weights", home)
        for path, weights_format in FORMATS.items():
            _run(LLAMA_CPP / "bin/llama-quantize", "--override-kv", TOKENIZER, converted, path, weights_format)


def main() -> None:
    for prefix, package in PACKAGES.items():
        if not _is_installed(package, prefix):
            system_packages.install_from_conda([package], prefix=prefix)
        if not _is_installed(package, prefix):
            sys.exit(f"Could not install {package} from conda-forge. Put micromamba on PATH, and run this again.")
    make(MODEL_FOLDER, make_model, "scripts/model_fixtures.py")


if __name__ == "__main__":
    main()
