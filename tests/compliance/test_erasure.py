import secrets

import openai
import pytest
import redis
from django.apps import apps
from django.conf import settings
from django.db import connection

from apps.runs.models import RunPart
from apps.sealing.models import BlobChunk
from tests.support.installation import eventually, processes_with
from tests.support.model_server import escalate, run, say, think


def test_content_lies_unsealed_only_in_the_workspace_and_deleting_removes_that(cast, server, model):
    marker = f"marker{secrets.token_hex(8)}"
    script = model.script(
        [think(marker, marker), run(f"echo {marker} | tee outputs/{marker} ~/note; setsid sleep 90701 &")],
        escalate(f"echo {marker}", marker),
        say(marker),
    )
    with redis.Redis.from_url(settings.REDIS_URL).monitor() as monitor:
        handle = cast.owner.start(
            marker,
            script,
            files={marker: marker},
            env={"A": marker},
            setup=[f"echo {marker}"],
            metadata={marker: marker},
        )
        cast.reviewer.decide(handle.pending(), reason=marker)
        handle.wait()
        redis.Redis.from_url(settings.REDIS_URL).echo("the end")
        traffic = "".join(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    assert handle.id in traffic and marker not in traffic
    assert marker in cast.owner.web.get(f"/runs/{handle.id}/search/", params={"q": marker}).text
    with connection.cursor() as cursor:
        cursor.execute("CHECKPOINT")
    folder = server.workspace(handle.id).parent
    assert len(server.files_containing(marker)) >= 3
    assert all(path.startswith(str(folder)) for path in server.files_containing(marker))
    assert any("/postgres/" in path for path in server.files_containing(handle.id))

    assert cast.owner.sessions.delete(handle.id).sandgate == {"workspace_removed": True}
    assert server.files_containing(marker) == []
    assert not folder.exists() and not (server.data / "keys" / handle.id).exists()
    assert processes_with("sleep 90701") == []
    for kind in (kind for kind in apps.get_models() if issubclass(kind, RunPart)):
        assert not kind.objects.filter(run_id=handle.id).exists()
    assert not BlobChunk.objects.filter(key_id=handle.id).exists()
    with pytest.raises(openai.NotFoundError):
        cast.owner.sessions.retrieve(handle.id)

    entries = cast.audit(handle)
    assert (entries[0]["action"], entries[-1]["action"]) == ("run.created", "run.deleted")
    assert all(entry["details"] is None for entry in entries)


def test_deleting_a_busy_run_kills_it_and_ends_its_stream(cast, server):
    handle = cast.owner.start("echo started; sleep 90702").wait_for_output("started")
    events = cast.owner.sessions.events.stream(handle.id)
    cast.officer.sessions.delete(handle.id)
    assert [event.type for event in events] == ["error"]
    assert processes_with("sleep 90702") == [] and not server.workspace(handle.id).exists()


def test_a_hostile_workspace_is_removed_and_its_links_are_not_followed(cast, server):
    outside = server.data.parent / "kept"
    outside.mkdir()
    (outside / "file").touch()
    deep = "python3 -c \"import os; [(os.mkdir('d'), os.chdir('d')) for _ in range(3000)]\""
    handle = cast.owner.finish(f"ln -s {outside} link; mkdir -p locked/in; chmod 0 locked/in locked; {deep}")
    assert handle.exit_codes == [0]
    cast.owner.sessions.delete(handle.id)
    eventually(lambda: not server.workspace(handle.id).parent.exists())
    assert (outside / "file").exists()
