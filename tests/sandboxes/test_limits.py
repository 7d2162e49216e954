import pytest

from tests.support.clients import Caller
from tests.support.installation import Installation, eventually, processes_with

pytestmark = pytest.mark.slow
LIMITS = {"MEMORY_MB": 200, "PROCESSES": 30, "COMMAND_SECONDS": 4, "COMMAND_OUTPUT_MB": 1, "RUN_OUTPUT_MB": 2}


@pytest.fixture(scope="module")
def member():
    with Installation(environment={f"SANDGATE_{name}": str(value) for name, value in LIMITS.items()}) as sandgate:
        yield Caller.from_command_line(sandgate, "member", "member")


def test_memory(member):
    take = "python3 -c \"print(len(b'x' * {} * 2**20))\"".format
    handle = member.finish("\n".join([take(50), take(400), "echo alive"]))
    assert [code == 0 for code in handle.exit_codes] == [True, False, True]


def test_processes(member):
    spawn = "python3 -c \"import subprocess as s; [s.Popen(['sleep', '1']) for _ in range({})]\"".format
    few = member.finish(spawn(10))
    many = member.finish(spawn(100))
    assert few.exit_codes == [0]
    assert "Resource temporarily unavailable" in many.outputs[0]


def test_time(member):
    handle = member.finish("echo before; sleep 90401 | cat\necho next")
    killed, following = handle.calls
    assert killed["status"] == "failed"
    assert killed["note"] == "Killed at the time limit of 4 seconds."
    assert handle.outputs[0] == "before\n"
    assert following["exit_code"] == 0
    eventually(lambda: not processes_with("sleep 90401"))


def test_stored_output_keeps_both_ends_and_the_true_size(member):
    flood = "echo start; yes | head -c 50000000; echo end"
    handle = member.finish("\n".join([flood] * 3))
    assert [call["output_bytes"] for call in handle.calls] == [50_000_010] * 3
    for output in handle.outputs:
        assert output.startswith("start\n")
        assert output.endswith("y\nend\n")
        assert "the output was 50000010 bytes in all" in output
    first, _, past_the_runs_limit = map(len, handle.outputs)
    assert 2**20 < first < 1.1 * 2**20
    assert past_the_runs_limit < 0.1 * 2**20
