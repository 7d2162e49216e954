import os
from pathlib import Path

import pytest

from apps.core import programs
from sandgate_sandbox import bubblewrap, frames
from sandgate_sandbox.system_view import system_view
from tests.support.installation import scratch_folder


@pytest.mark.parametrize("setpriv", [bubblewrap.SETPRIV, "/no/setpriv"])
def test_a_supervisor_has_its_users_ids_and_no_capability_with_setpriv_or_without(setpriv, monkeypatch):
    monkeypatch.setattr(bubblewrap, "SETPRIV", setpriv)
    user = bubblewrap.User(70001, 70002, 70003) if os.geteuid() == 0 else None
    launched = bubblewrap.launch(
        program=programs.bubblewrap(),
        system=system_view(scratch_folder()),
        mounts=[],
        files={},
        user=user,
        silence_limit=60,
    )
    with launched.process, launched.handout, launched.channel, open(launched.info_fd):
        pids = launched.process.pid, bubblewrap.first_pid(launched.info_fd, 60)
        assert frames.read(launched.channel)[0] == {"op": "ready"}
        for pid in pids:
            status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            assert set(status["Uid"].split()) == {str(user.uid if user else os.getuid())}
            if user:
                assert set(status["Gid"].split()) == {"70002"}
                assert status["Groups"].split() == ["70003"]
            assert [int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Amb")] == [0] * 4
