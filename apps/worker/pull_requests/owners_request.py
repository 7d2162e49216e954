"""A pull request that the run's owner asks for. The web process passes it on as a question, and waits for its id."""

import concurrent.futures
from collections.abc import Iterator
from functools import partial

from django.db import connection
from django.utils import timezone

from apps.approvals import gate
from apps.core.errors import Conflict, Forbidden, NotFound
from apps.policy.decide import decide
from apps.policy.verdicts import Verdict
from apps.pull_requests import stages
from apps.pull_requests.models import Stage
from apps.pull_requests.text import NewPullRequest
from apps.runs.models import ItemKind, Run
from apps.runs.writer import writing
from apps.worker.pull_requests.preparing import find_same, prepare, store
from sandgate_sandbox.errors import ExecutorAway

SIGN_OF_LIFE_SECONDS = 20


def answer_request(run: Run, wanted: NewPullRequest) -> Iterator[bytes]:
    """Yield the request's id. A large repository can take minutes, so spaces meanwhile keep the stream open."""
    connection.close()
    with concurrent.futures.ThreadPoolExecutor(1, "pull-request") as thread:
        future = thread.submit(_request_and_disconnect, run.id, wanted)
        while not concurrent.futures.wait([future], SIGN_OF_LIFE_SECONDS).done:
            yield b" "
    yield future.result().encode()


def _request_and_disconnect(run_id: str, wanted: NewPullRequest) -> str:
    try:
        return _request(run_id, wanted)
    except ExecutorAway:
        raise Conflict("This run's files are on a machine that is not connected.") from None
    finally:
        connection.close()


def _request(run_id: str, wanted: NewPullRequest) -> str:
    with writing(run_id) as writer:
        run = writer.run
        run.used_at = timezone.now()  # so that its workspace isn't put away meanwhile
    prepared = prepare(run, wanted, partial(_require_still_wanted, run_id))

    with writing(run_id) as writer:
        owner = run.owner
        if same := find_same(writer, prepared):
            if same.status == Stage.FAILED:
                stages.send_again(writer, same, owner)
            return same.id
        ruling = decide(writer.boundary, prepared.action)
        if ruling.verdict is not Verdict.ASK:
            raise Forbidden(ruling.because)
        request = store(writer, prepared)
        gate.record(writer, prepared.action, ruling, subject_id=request.id, actor=owner)
        item = writer.add_marker(ItemKind.REQUEST)
        request.approval = gate.ask(writer, item, request.id, prepared.action, ruling, prepared.files)
        writer.save(request)
        return request.id


def _require_still_wanted(run_id: str) -> None:
    run = Run.objects.filter(id=run_id).first()
    if run is None:
        raise NotFound(f"There is no run '{run_id}'.")
    stages.require_able_to_send(run)
