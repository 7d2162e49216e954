"""From a wish for a pull request to a request for reviewers, on the worker that has the run's files.

`prepare` is slow, and changes nothing. `find_same` and `store` then follow in one commit, under the run's lock.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from django.db.models import Q

from apps.approvals.decisions import cancel_pending
from apps.approvals.shapes import PinnedFiles
from apps.audit.log import SYSTEM
from apps.core.errors import BadRequest, Conflict, SandgateError
from apps.core.masking import Secrets
from apps.egress.git.findings import HOLDS_CREDENTIAL
from apps.policy.actions import Action, ActionKind
from apps.pull_requests import stages, text
from apps.pull_requests.forge_clients import ForgeClient, RemotePull, client_for
from apps.pull_requests.forge_http import ForgeProblem
from apps.pull_requests.models import PullRequest, Stage
from apps.pull_requests.selectors import Target, earlier_requests, get_target
from apps.pull_requests.text import NewPullRequest
from apps.runs.models import EnvironmentState, EventKind, Run
from apps.runs.writer import RunWriter
from apps.sealing import blobs
from apps.vault.masking import known_secrets
from apps.worker.pull_requests.commits import Made, Order, Sent, make_commit
from apps.worker.pull_requests.git_jobs import run_job
from apps.worker.pull_requests.reading import reading_repository
from sandgate_sandbox.errors import ExecutorAway, SandboxError

EMAIL_ADDRESS = re.compile(r"[^@\s<>]+@[^@\s<>]+\.[^@\s<>]+")
UNDER_WAY = "Another commit for this repository is on its way to the forge. Ask again once it has arrived."


@dataclass(frozen=True)
class Prepared:
    target: Target
    pushed_ids: list[str]  # of the earlier requests whose push had begun when this was made
    action: Action
    made: Made | None  # None if the open pull request has all that the workspace has
    updates: RemotePull | None

    @property
    def files(self) -> PinnedFiles:
        return PinnedFiles(pushed=self.made.description.contents if self.made else [])


def prepare(run: Run, wanted: NewPullRequest, keep_going: Callable[[], None]) -> Prepared:
    """Raise a SandgateError that says why, if there can be no pull request."""
    secrets = known_secrets(run.project_id, run.owner_id)
    try:
        return _prepare(run, wanted, secrets, keep_going)
    except ForgeProblem as problem:  # the web process knows only the common errors
        raise Conflict(secrets.mask_text(problem.message)) from None
    except SandgateError as error:
        error.message = secrets.mask_text(error.message)  # it can quote the workspace
        raise
    except ExecutorAway:
        raise
    except SandboxError as error:
        raise Conflict(f"The workspace can't be read: {error}.") from None


def find_same(writer: RunWriter, prepared: Prepared) -> PullRequest | None:
    """Return the request that already stands for this one, if any. Raise Conflict if another is in its way."""
    stages.require_able_to_send(writer.run)
    writer.flush()
    earlier = earlier_requests(writer.run, prepared.target)
    for request in earlier:
        is_news = request.has_left and request.id not in prepared.pushed_ids
        is_live = request.status in ("pending", Stage.SENDING, Stage.FAILED)
        if (is_live or is_news) and request.status != Stage.CANCELLED and _is_same(request, prepared):
            return request
        if request.status == Stage.SENDING or is_news:
            raise Conflict(UNDER_WAY)
        if request.status == "pending" and request.call_id:
            raise Conflict(f"The agent's own request waits for a reviewer: {request.approval.url}")
    if prepared.made:
        return None
    assert prepared.updates
    for request in earlier:
        if request.action.head == prepared.action.head and request.status == Stage.OPEN:
            return request
    raise Conflict(f"There are no changes that {prepared.updates.url} doesn't have.")


def store(writer: RunWriter, prepared: Prepared, *, call_id: str = "") -> PullRequest:
    """Return a new row, which replaces the earlier ones that haven't gone out. The caller gives it its approval."""
    assert prepared.made
    for earlier in earlier_requests(writer.run, prepared.target):
        if earlier.status == "pending":
            cancel_pending(writer, actor=SYSTEM, only=Q(id=earlier.approval_id))
        elif earlier.status == Stage.FAILED:
            stages.cancel(writer, earlier, "A newer request has replaced it.")
    request = PullRequest(run_id=writer.run.id, call_id=call_id, epoch=writer.run.placeholder_epoch)
    request.build = prepared.made.build
    if prepared.updates:
        request.is_update = True
        request.number = prepared.updates.number
        request.url = prepared.updates.url
    blobs.store(request.id, [prepared.made.pack], key_id=writer.run.id)
    writer.emit(EventKind.RUN_CHANGED)
    return request


def _prepare(run: Run, wanted: NewPullRequest, secrets: Secrets, keep_going: Callable[[], None]) -> Prepared:
    # 1. Check what needs no forge.
    stages.require_able_to_send(run)
    if run.environment_state not in (EnvironmentState.READY, EnvironmentState.SUSPENDED):
        raise Conflict("This run's repository was not cloned, so there is nothing to make a pull request of.")
    for name, value in (("title", wanted.title), ("body", wanted.body)):
        if secrets.mask_text(value) != value:
            raise BadRequest(f"The {name} holds the value of a credential. Take it out.", param=name)
    title = text.without_commands(wanted.title)
    body = text.without_commands(wanted.body)
    target = get_target(run, wanted.repository)

    # 2. Ask the forge what has become of the last pull request.
    client = client_for(target.forge)
    client.require_writable(target.path)
    earlier = earlier_requests(run, target)
    pushed = [each for each in earlier if each.has_left]
    pull, its_requests = _last_pull(client, target, pushed, wanted.base)
    updates = pull if pull and pull.state == "open" else None
    head = its_requests[0].action.head if updates else text.new_branch_name(title)
    assert head

    # 3. Make the commit.
    order = Order(
        base=updates.base if updates else wanted.base or (pull.base if pull else None),
        started_from=(target.repository.ref or "").removeprefix("refs/heads/") or None,
        head=head,
        message=text.commit_message(run, title, body),
        author_name=run.owner.username,
        author_email=_email_of(run.owner.username),
        secrets=secrets,
        earlier_pull=pull,
        sent=_sent_by(its_requests),
        built_on=[(each.action.base or "", each.build.base_commit) for each in earlier],
    )
    keep_going()  # The forge can be slow, and no sandbox may start after a stop.
    with reading_repository(run, target.repository) as reader:
        made = run_job(make_commit(client.remote(target.path), reader, order), keep_going)
    if made is None and updates is None:
        raise Conflict(f"There are no changes in {target.repository.path} to make a pull request of.")

    action = Action(
        kind=ActionKind.PULL_REQUEST,
        repository=target.repository.url,
        workdir=target.repository.path,
        base=made.base if made else order.base,
        head=head,
        title=title,
        body=body,
    )
    if made:
        _require_no_credential(made, secrets)
        details = {**made.description.action_fields(), "commit": made.commit, "default_branch": None}
        action = action.model_copy(update={**details, "changed_counts": made.description.contents[0].counts})
    return Prepared(target, [each.id for each in pushed], action, made, updates)


def _last_pull(
    client: ForgeClient, target: Target, pushed: list[PullRequest], base: str | None
) -> tuple[RemotePull | None, list[PullRequest]]:
    """Return the last pull request into `base`, unless it was closed unmerged, with the requests that pushed to it."""
    last = next((each for each in pushed if not base or each.action.base == base), None)
    if last is None:
        return None, []
    head = last.action.head or ""
    if last.number:
        pull = client.get(target.path, last.number)
    else:  # The forge may have opened it without our hearing so.
        pull = client.find(target.path, head=head, base=last.action.base or "")
    if pull is None or pull.state == "closed":
        return None, []
    its_requests = [each for each in pushed if each.action.head == head]
    if pull.state == "merged":
        its_requests = [each for each in its_requests if each.is_pushed or each.action.commit == pull.head_commit]
    return pull, its_requests


def _sent_by(requests: list[PullRequest]) -> list[Sent]:
    """Load the newest that is known to have arrived, and any newer that may have."""
    sent = []
    for request in requests:
        pack = b"".join(blobs.read(request.id))
        sent.append(Sent(request.action.commit or "", request.build, request.is_pushed, pack))
        if request.is_pushed:
            break
    return sent


def _email_of(username: str) -> str:
    """A forge links a commit to an account by this. Sandgate knows a person's address only if it is their name."""
    return username if EMAIL_ADDRESS.fullmatch(username) else f"{username.replace('@', '.')}@sandgate.invalid"


def _require_no_credential(made: Made, secrets: Secrets) -> None:
    """A reviewer sees a credential only as asterisks, so one could leave unseen."""
    for finding in made.description.findings:
        if finding.endswith(HOLDS_CREDENTIAL):
            raise Conflict(f"{finding}. Take it out, and ask again.")
    for path in map(os.fsencode, made.new_paths):
        if secrets.mask(path) != path:
            raise Conflict("The name of a new file holds the value of a credential. Take it out, and ask again.")


def _is_same(request: PullRequest, prepared: Prepared) -> bool:
    if prepared.made is None:  # the forge has the files, so this is the request that brought them if it began to
        return request.has_left and request.action.head == prepared.action.head
    compared = {"base", "title", "body"}
    if request.action.model_dump(include=compared) != prepared.action.model_dump(include=compared):
        return False
    return request.build.tree == prepared.made.build.tree and request.build.parents == prepared.made.build.parents
