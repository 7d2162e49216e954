"""Something real for each id that a route takes. Each maker returns its ids by name."""

from secrets import token_hex

from django.utils import timezone

from apps.approvals import gate
from apps.backends.models import Comparison, Report
from apps.operations.models import Alert
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import decide
from apps.pull_requests.models import Build, PullRequest
from apps.runs.models import ItemKind
from apps.runs.writer import writing
from tests.support.casework import unreadable, upload

UNREACHABLE_FORGE = "https://127.0.0.1"  # the address guard refuses it before any connection
NEW_WEBHOOK = {"name": "a", "url": "https://a.invalid", "event_types": ["agent.environment.expired"]}


def a_run(cast):
    cast.set_policy(artifact_review=True)
    handle = cast.owner.finish("echo hi > outputs/a")
    alert = Alert.objects.create(cause="budget", project=cast.project, run_id=handle.id)
    cast.set_policy()
    return {
        "run": handle.id,
        "environment": handle.id.replace("run_", "env_"),
        "alert": alert.id,
        "snapshot": handle.snapshots[0]["id"],
        "worker": handle.facts["worker_id"],
        "process": "1-1",
        "turn": handle.turn.id,
        "item": handle.items[1].id,
        "call": handle.calls[0]["id"],
        "artifact": cast.owner.sessions.artifacts.list(handle.id).data[0].id,
        "approval": handle.pending()["id"],
        "preview": cast.owner.post(f"/runs/{handle.id}/previews", port=8000).json()["id"],
        "pull_request": a_pull_request(handle.id),
    }


def a_pull_request(run_id):
    """It is only asked for, so it needs no forge."""
    commit = "1" * 40
    names = {"repository": "https://forge.invalid/a/b", "base": "main", "head": "work", "title": "A title"}
    action = Action(kind=ActionKind.PULL_REQUEST, commit=commit, **names)
    with writing(run_id) as writer:
        request = PullRequest(run_id=run_id, epoch=writer.run.placeholder_epoch)
        request.build = Build(start=commit, workspace_commit=commit, tree=commit, parents=[], base_commit=commit)
        item = writer.add_marker(ItemKind.REQUEST)
        request.approval = gate.ask(writer, item, request.id, action, decide(writer.boundary, action))
        writer.save(request)
    return request.id


def a_forge(cast):
    return {"forge": cast.project.forges.create(kind="gitea", url=f"https://{token_hex(4)}.invalid").id}


def a_vault(cast):
    credential = cast.admin.add_credential("a-secret-value", "api.test")
    return {"vault": credential.vault_id, "credential": credential.id}


def a_grant(cast):
    cast.reviewer.decide(cast.owner.start("!true").pending(), scope="run")
    return {"grant": cast.project.grants.latest("id").id}


def a_token(cast):
    cast.owner.web.post(
        "/tokens/", data={"label": "spare", "holder": f"{cast.owner.name} in {cast.project}", "days": 7}
    )
    return {"token": cast.owner.user.tokens.latest("id").id}


def a_store(cast):
    return {"store": cast.project.outside_stores.create(name="A", owner="B", advice="C").id}


def a_hold(cast):
    held = cast.owner.start(None).id
    return {"held": held, "hold": cast.officer.post("/holds", run_id=held, reason="A test").json()["id"]}


def casework(cast):
    erasure = cast.officer.erase(cast.owner.start(None), until="running")
    request = cast.officer.post("/deletion-requests", reference="A", owner=cast.officer.name, due_on="2030-01-01")
    file_id = upload(cast, "a.bin", unreadable())
    trace = cast.officer.trace("a value")
    gaps = cast.officer.get(f"/traces/{trace['id']}/not-searched")["data"]
    return {
        "gap": next(gap["id"] for gap in gaps if gap["holder_id"] == file_id),
        "erasure": erasure["id"],
        "copy": erasure["outside_copies"][0]["id"],
        "request": request.json()["id"],
        "trace": trace["id"],
    }


def a_backend(cast):
    cast.use("e2b", "rehearsal", is_on=False)
    report = Report.objects.create(project=cast.project, backend="e2b", finished_at=timezone.now())
    comparison = Comparison.objects.create(project=cast.project, owner=cast.owner.user)
    return {"name": "e2b", "control": "rehearsal", "report": report.id, "comparison": comparison.id}


MAKERS = {
    "name": a_backend,
    "store": a_store,
    "forge": a_forge,
    "hold": a_hold,
    "erasure": casework,
    "run": a_run,
    "vault": a_vault,
    "grant": a_grant,
    "token": a_token,
    "agent": lambda cast: {"agent": cast.owner.sdk.beta.agents.create(model="a").id},
    "webhook": lambda cast: {"webhook": cast.admin.sdk.webhooks.create(**NEW_WEBHOOK).id},
    "template": lambda cast: {"template": cast.owner.sdk.beta.agents.environments.templates.create(name="spare").id},
    "file": lambda cast: {"file": cast.owner.sdk.files.create(file=("a", b"b"), purpose="user_data").id},
    "holder": lambda cast: {"holder": cast.owner.sdk.files.create(file=("a", b"b"), purpose="user_data").id},
    "proposal": lambda cast: {"proposal": cast.project.proposals.create(based_on=0, document={}).id},
    "slug": lambda cast: {"slug": cast.project.slug, "user": cast.teammate.user.id, "number": "0"},
}
