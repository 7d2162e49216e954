import os
import platform
import socket

from sandgate_sandbox import seccomp
from tests.conftest import MODEL_KEY
from tests.support.installation import eventually, processes_with
from tests.support.model_server import escalate, run


def python(code):
    return f"python3 - <<'END'\n{code}\nEND"


def both_ways(cast, model, command):
    """Return the command's output in the run's own sandbox, and in an approved escalation."""
    handle = cast.owner.start("Go", model.script(run(command), escalate(command)))
    cast.reviewer.decide(handle.pending())
    return handle.wait().outputs


def test_its_own_loopback_works_and_the_hosts_does_not(cast, model):
    with socket.create_server(("127.0.0.1", 0)) as on_host, socket.socket(socket.AF_UNIX) as abstract:
        port = on_host.getsockname()[1]
        abstract.bind(f"\0sandgate-test-{port}")
        abstract.listen()
        command = python(f"""
import socket
own = socket.create_server(("127.0.0.1", 0))
print(socket.socket().connect_ex(own.getsockname()) == 0)
print(socket.socket().connect_ex(("127.0.0.1", {port})) == 0)
print(socket.socket(socket.AF_UNIX).connect_ex("\\0sandgate-test-{port}") == 0)
print([name for _, name in socket.if_nameindex()])""")
        assert both_ways(cast, model, command) == ["True\nFalse\nFalse\n['lo']\n"] * 2


def test_it_sees_usr_and_nothing_else_of_the_host(cast, server, model):
    visible = server.data.parent / "world-readable"
    visible.write_text("host")
    paths = f"/usr/bin/env {visible} {server.data} {__file__} /etc/shadow /root /var /sys"
    command = f"for path in {paths}; do test -e $path && echo $path; done; touch /usr/x /x /etc/x /dev/x 2>&1 | wc -l"
    assert both_ways(cast, model, command) == ["/usr/bin/env\n4\n"] * 2


def test_no_server_setting_or_key_is_readable(cast, server):
    handle = cast.owner.finish("env; cat /proc/*/environ /proc/*/cmdline", env={"MINE": "given"})
    [output] = handle.outputs
    assert "MINE=given" in output
    assert not any(secret in output for secret in (MODEL_KEY, "SANDGATE_", str(server.data), "DJANGO"))


def test_commands_run_as_an_unprivileged_user_of_their_own(cast, server):
    handles = [cast.owner.finish("touch mine; id -u; grep -E 'CapEff|NoNewPrivs' /proc/self/status") for _ in range(2)]
    assert handles[0].outputs[0].split() == ["1000", "CapEff:", "0" * 16, "NoNewPrivs:", "1"]
    uids = {(server.workspace(handle.id) / "mine").stat().st_uid for handle in handles}
    assert 0 not in uids
    assert len(uids) == (2 if os.geteuid() == 0 else 1)


def test_two_runs_cannot_see_each_other(cast):
    first = cast.owner.finish("touch secret-file /tmp/secret-file ~/secret-file /dev/shm/secret-file; sleep 90301 &")
    look = "find /workspace /tmp /home /dev/shm /opt /run -name 'secret-*' | wc -l; "
    look += "grep -l '9030[1]' /proc/*/cmdline | wc -l"
    assert first.send(look).wait().outputs[1].split() == ["4", "1"]
    assert cast.owner.finish(look).outputs[0].split() == ["0", "0"]
    assert processes_with("sleep 90301")


def test_seccomp_refuses_dangerous_calls_and_allows_threads_and_sockets(cast, model):
    column = seccomp.MACHINES.index(platform.machine())
    # With these arguments, a call that got past the filter would fail with another error or succeed.
    numbers = [seccomp.DENIED[name][column] for name in ("ptrace", "keyctl", "io_uring_setup", "unshare", "bpf")]
    command = python(f"""
import ctypes, errno, socket, threading
libc = ctypes.CDLL(None, use_errno=True)
def outcome(*arguments):
    return errno.errorcode[ctypes.get_errno()] if libc.syscall(*arguments) == -1 else "ok"
print(*(outcome(number, -1, 0, 0, 0) for number in {numbers}))
print(outcome({seccomp.SOCKET[column]}, 40, 1, 0), outcome({seccomp.SOCKET[column]}, 2, 1, 0))
threading.Thread(target=print, args=["threads"]).start()""")
    assert both_ways(cast, model, command) == ["EPERM EPERM EPERM EPERM EPERM\nEPERM ok\nthreads\n"] * 2


def test_a_command_cannot_kill_or_read_the_supervisor(cast):
    attack = (
        "for name in KILL INT TERM STOP; do kill -$name 1; done; cat /proc/1/environ; ls /proc/1/fd/0; ls /proc/self/fd"
    )
    handle = cast.owner.finish(f"touch /tmp/same-sandbox\n{attack}\nls /tmp")
    assert handle.outputs[1].count("Permission denied") == 2
    assert handle.outputs[1].split()[-4:] == ["0", "1", "2", "3"]
    assert handle.outputs[2] == "same-sandbox\n"


def test_an_escalation_shares_no_home_or_tmp_and_its_children_end_with_it(cast):
    plant = "touch /tmp/planted; git config --global user.name Planted"
    handle = cast.owner.start(
        f"{plant}\n!ls /tmp; git config user.name; echo $MINE; setsid sleep 90302 &", env={"MINE": "kept"}
    )
    cast.reviewer.decide(handle.pending())
    assert handle.wait().outputs[1] == "Sandgate agent\nkept\n"
    eventually(lambda: not processes_with("sleep 90302"))
