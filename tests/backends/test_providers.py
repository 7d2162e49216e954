"""Each hosted provider's adapter and real SDK, against a stand-in for its API."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from apps.backends.provider_options import CONFIRMS_DELETION, MODULES, NETWORK_OFF, OPTIONS
from apps.worker.sandboxes.providers.delimited_command import DelimitedCommand
from tests.backends.stand_ins import STAND_INS
from tests.support.namespaces import OFFLINE

pytestmark = pytest.mark.backend
ROOT = Path(__file__).resolve().parents[2]
PYTHON = ROOT / ".venv" / "providers" / "bin" / "python"
LIFETIME = 600
NO_NETWORK = {
    "daytona": lambda asked: asked["networkBlockAll"] and not asked["public"],
    "e2b": lambda asked: not asked["allow_internet_access"] and asked["network"] == {"allowPublicTraffic": False},
    "modal": lambda asked: asked["networkAccess"] == {"networkAccessType": "BLOCKED"},
    "runloop": lambda asked: not any(asked["egress"].values()),
    "vercel": lambda asked: asked["networkPolicy"] == {"mode": "deny-all"} and not asked.get("ports"),
}
ENDS_IN_TIME = {
    "blaxel": lambda asked: asked["spec"]["runtime"]["ttl"] == "600s",
    "daytona": lambda asked: (asked["ttlMinutes"], asked["autoPauseInterval"]) == (10, 0),
    "e2b": lambda asked: asked["timeout"] == 600 and not asked["autoPause"] and not asked["autoResume"]["enabled"],
    "modal": lambda asked: asked["timeoutSecs"] == 600,
    "runloop": lambda asked: asked["keep_alive_time_seconds"] == 600,
    "vercel": lambda asked: asked["timeout"] == 600_000 and not asked["persistent"],
}


class Failed(Exception):
    pass


class Adapter:
    """A proxy that calls the adapter in the driver's process."""

    def __init__(self, name, stand_in, channel):
        self.name = name
        self.stand_in = stand_in
        self.channel = channel
        self.account = {"key": stand_in.key, "options": stand_in.options, "lifetime_seconds": LIFETIME}

    def together(self, *calls):
        self.channel.write(json.dumps(calls) + "\n")
        self.channel.flush()
        results = json.loads(self.channel.readline())
        if errors := [result["error"] for result in results if "error" in result]:
            raise Failed(*errors)
        return [result["value"] for result in results]

    def __call__(self, *call):
        return self.together(call)[0]

    def open(self):
        self("open", self.name, self.stand_in.url, self.account)

    def run(self, *argv):
        return self("run", argv, 30)


@pytest.fixture(scope="module")
def adapters(tmp_path_factory):
    assert PYTHON.exists(), "The providers' SDKs aren't installed. Run: make test"
    folder = tmp_path_factory.mktemp("driver")
    ours, theirs = socket.socketpair()
    command = [*OFFLINE, PYTHON, "-m", "tests.backends.driver", str(theirs.fileno())]
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "HOME": str(folder)}
    with ExitStack() as stack, ours, ours.makefile("rw") as channel:
        with theirs:
            process = subprocess.Popen(command, env=environment, cwd=folder, pass_fds=[theirs.fileno()])
        stack.enter_context(process)
        stack.callback(process.kill)
        listeners = socket.recv_fds(ours, 1, len(OPTIONS))[1]
        by_name = {}
        for name, listener in zip(OPTIONS, listeners, strict=True):
            stand_in = stack.enter_context(STAND_INS[name](socket.socket(fileno=listener)))
            by_name[name] = Adapter(name, stand_in, channel)
        yield by_name


@pytest.fixture(params=list(OPTIONS))
def adapter(request, adapters):
    adapter = adapters[request.param]
    adapter.open()
    yield adapter
    stand_in = adapter.stand_in
    stand_in.key = adapter.account["key"]
    stand_in.ignores_deletion = stand_in.is_broken = stand_in.fails_to_start = False
    adapter("close")
    stand_in.end_all()
    assert set(adapter("hosts_reached")) <= {"127.0.0.1"}


def expected_existence(adapter, truth):
    """Return what `exists` should say. A provider that can't confirm a deletion always says None."""
    return truth if adapter.name in CONFIRMS_DELETION else None


def test_a_sandbox_outlives_its_adapter_and_another_deletes_it(adapter):
    sandbox_id = adapter("create")
    adapter("close")
    adapter.open()
    assert list(adapter.stand_in.machines) == [sandbox_id]
    assert adapter("exists", sandbox_id) is expected_existence(adapter, True)
    adapter("delete", sandbox_id)
    assert adapter("exists", sandbox_id) is expected_existence(adapter, False)
    adapter("delete", sandbox_id)
    assert adapter.stand_in.machines == {}


def test_arguments_and_output_arrive_exactly(adapter):
    adapter("create")
    words = ["", "two words", "it's", '"$HOME" `id` \\n *', "a\nb", "é", "A" * 64_000]
    ran = adapter.run("printf", "[%s]", *words)
    assert ran == {"exit_code": 0, "output": "".join(f"[{word}]" for word in words), "errors": ""}
    assert adapter.run("sh", "-c", "echo no >&2; exit 3") == {"exit_code": 3, "output": "", "errors": "no\n"}
    assert adapter.run("no-such-program")["exit_code"] == 127
    assert adapter.run("seq", "170000")["output"].split("\n") == [*map(str, range(1, 170_001)), ""]


def test_calls_overlap_and_a_detached_process_lives_between_them(adapter):
    adapter("create")
    adapter.run("sh", "-c", "cd /tmp; mkfifo in out; setsid sh -c 'cat in > out' >/dev/null 2>&1 &")
    waiting, _ = adapter.together(["run", ["cat", "/tmp/out"], 20], ["run", ["sh", "-c", "echo hi > /tmp/in"], 20])
    assert waiting["output"] == "hi\n"


def test_a_command_that_takes_too_long_leaves_the_same_sandbox_working(adapter):
    sandbox_id = adapter("create")
    with pytest.raises(Failed, match=r"^TimeoutError"):
        adapter("run", ["sleep", "60"], 0.2)
    assert adapter.run("echo", "still here")["output"] == "still here\n"
    assert list(adapter.stand_in.machines) == [sandbox_id]


def test_it_asks_for_no_network_and_a_limited_life_where_it_can(adapter):
    sandbox_id = adapter("create")
    asked = adapter.stand_in.requested[sandbox_id]
    assert adapter.name not in NETWORK_OFF or NO_NETWORK[adapter.name](asked), asked
    assert adapter.name == "cloudflare" or ENDS_IN_TIME[adapter.name](asked), asked


def test_a_wrong_key_makes_nothing_deletes_nothing_and_confirms_nothing(adapter):
    sandbox_id = adapter("create")
    adapter.stand_in.key = "another"
    for call in (["create"], ["delete", sandbox_id]):
        with pytest.raises(Failed, match=r"key is wrong|401") as failure:
            adapter(*call)
        assert adapter.account["key"] not in str(failure.value)
    assert adapter("exists", sandbox_id) is None
    assert list(adapter.stand_in.machines) == [sandbox_id]


def test_a_sandbox_that_fails_to_start_is_deleted(adapter):
    made = len(adapter.stand_in.requested)
    adapter.stand_in.fails_to_start = True
    with pytest.raises(Failed):
        adapter("create")
    assert len(adapter.stand_in.requested) == made + 1
    assert adapter.stand_in.machines == {}


def test_a_deletion_that_did_not_happen_is_not_confirmed(adapter):
    sandbox_id = adapter("create")
    adapter.stand_in.ignores_deletion = True
    with suppress(Failed):  # Modal's adapter waits for the end, and so notices
        adapter("delete", sandbox_id)
    assert adapter("exists", sandbox_id) is expected_existence(adapter, True)


def test_a_provider_that_errors_cannot_say(adapter):
    sandbox_id = adapter("create")
    adapter.stand_in.is_broken = True
    with pytest.raises(Failed):
        adapter("delete", sandbox_id)
    assert adapter("exists", sandbox_id) is None


def test_the_options_describe_the_adapter(adapter):
    options = OPTIONS[adapter.name]
    assert {option.name for option in options if option.is_required} <= set(adapter.account["options"])
    assert set(adapter.account["options"]) <= {option.name for option in options}
    assert list(PYTHON.parents[1].glob(f"lib/*/site-packages/{MODULES[adapter.name]}"))


def test_output_that_was_cut_short_is_an_error():
    command = DelimitedCommand(["seq", "3"])
    assert command.read(0, f"Welcome\n{command.delimiter}\n1\n2\n3\n{command.delimiter}\n", "").output == "1\n2\n3\n"
    for output in (f"{command.delimiter}\n1\n", f"3\n{command.delimiter}\n", ""):
        with pytest.raises(ConnectionError, match="incomplete"):
            command.read(0, output, "")
