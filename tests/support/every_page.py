"""A project with something on each page, and the list of those pages."""

import json

from django.urls import resolve

from apps.audit.log import SYSTEM
from apps.dashboard.urls import urlpatterns
from apps.environments.folders import add_root
from apps.llm.connecting import list_model
from apps.policy.document import Policy
from tests.support.casework import Case, unreadable, upload
from tests.support.installation import scratch_folder

# They answer a POST, or with a file or a part of a page.
NOT_PAGES = """tour file patch earlier_steps search_run output artifact message cancel stop resume delete queue
    deny_many pane decision preview reviewed_file revoke_token check_command openid_connect_login
    openid_connect_callback account_reauthenticate pause retry ask_again keepalive spend_limit fork stop_many lift
    gap_file request_receipt_file
    resume_many acknowledge costs_csv evidence receipt_file audit_export checkpoint previews executor pull_request
    holder_content"""
FILES = {
    "deploy.sh": "# Tidy up\nrm -rf data\necho 'done' 3 >> app.py\n",
    "data/a.csv": "1,2\n",
    "app.py": "def f():\n    return 1\n",
}


def pages_of(cast, upstream, gitea):
    cast.set_policy(network=upstream.network("api.test", deny=["ads.example"]), artifact_review=True)
    cast.set("thresholds", approval_seconds=1)
    cast.set("rates", person_hour=80)
    cast.set("prices", model="gpt-example", input=1.25, output=10, context_tokens=400_000)
    found = {"calls_tools": True, "sees_pictures": False, "context_tokens": 32_768}
    list_model(project=cast.project, row=None, name="gpt-example", actor=SYSTEM, **found)
    steps = [{"step": "Look " + "wide" * 40, "status": status} for status in ("completed", "in_progress", "pending")]
    cast.operator.post(f"/runs/{cast.teammate.finish('true').id}/stop", reason="It is not needed")
    credential = cast.admin.add_credential("a-secret-value", upstream.entry())
    cast.teammate.add_credential("a-value-of-their-own", upstream.entry())
    commands = [
        f'curl -H "A: $TOKEN" {upstream.url()} https://ads.example -sS',
        "sed -i s/1/2/ app.py; cp app.py outputs",
        f"echo {'wide' * 60}",
        f"@update_plan {json.dumps({'plan': steps})}",
    ]
    handle = cast.owner.start(
        "\n".join([*commands, "!git init -q"]),
        files=FILES,
        network="enabled",
        vault_ids=[credential.vault_id],
        metadata={"k" * 60: "v" * 200},
    )
    cast.reviewer.decide(handle.rehearsed(), scope="project", reason="Routine.")
    export = handle.wait().pending()
    asking = cast.teammate.start("# To ship the release\n!sh deploy.sh && git push --force", files=FILES)
    approval, other = asking.rehearsed(), cast.teammate.start(f"curl {upstream.url('other.test')}", network="enabled")
    other.pending()
    template = cast.owner.sdk.beta.agents.environments.templates.create(name="Base", packages={"python": ["a"]})
    agent = cast.owner.sdk.beta.agents.create(model="playbook", name="Helper", instructions="Be brief.")
    proposal = cast.project.proposals.create(
        based_on=1, document=Policy(rules='prefix_rule(["sed"], "prompt")').model_dump(mode="json"), author="someone"
    )
    add_root(project=cast.project, path=str(scratch_folder()), actor=SYSTEM)
    failed = cast.admin.finish("true", setup=["exit 1"], files=FILES)
    officer, erased = cast.officer, cast.teammate.finish("echo app.py")
    officer.post(f"/projects/{cast.project}/stores", name="Help desk", owner="Support", advice="Delete the ticket.")
    request = officer.post("/deletion-requests", reference="DSR-17", owner=officer.name, due_on="2030-01-01").json()[
        "id"
    ]
    erasure = officer.erase(erased, request_id=request, until="running")["id"]
    officer.post("/holds", run_id=asking.id, reason="A court case")
    unread = upload(cast, "scan.bin", unreadable())
    trace = officer.trace("app.py", request_id=request)["id"]
    closed = Case(cast, "DSR-16")
    closed.trace("nobody@example.com")
    closed.clear(all=True).raise_for_status()
    closed.close().raise_for_status()
    officer.erasure(erasure)
    cast.use("e2b", "rehearsal", is_on=False)
    cast.admin.post(f"/projects/{cast.project}/backends/e2b/reports")
    task = {"task": "true", "model": "playbook", "environments": ["bubblewrap", "executor"], "command": "true"}
    comparison = cast.owner.web.post(f"/projects/{cast.project}/compare/", data=task).headers["location"][1:]
    cast.admin.post(f"/projects/{cast.project}/forges", kind="gitea", url=gitea.url, token=gitea.token())
    cloned = cast.admin.finish(
        "echo b > a.txt", workspace=[{"type": "git", "url": gitea.repository({"a.txt": "a"}).url}]
    )
    pull = cast.admin.post(f"/runs/{cloned.id}/pull-requests", title="Change a", body="It was wrong.").json()
    run, project, vault = f"runs/{handle.id}", f"projects/{cast.project}", f"vaults/{credential.vault_id}"
    return f"""runs/ runs/new/ start/ {run}/ runs/{asking.id}/ {run}/network/ {run}/files/?file=app.py {run}/changes/
        {run}/steps/{handle.items[1].id}/ approvals/ approvals/?show=closed approvals/{approval["id"]}/
        approvals/{export["id"]}/ approvals/insights/ approvals/grants/ approvals/grants/{cast.project.grants.get().id}/
        operations/ operations/fleet/ operations/costs/ {project}/limits/ runs/{other.id}/processes/ {run}/snapshots/
        runs/{failed.id}/again/ {run}/snapshots/{handle.snapshots[0]["id"]}/
        compliance/ compliance/requests/{request}/ compliance/traces/ compliance/traces/{trace}/ compliance/holds/
        compliance/requests/{request}/not-searched/ compliance/traces/{trace}/not-searched/?holder_id={unread}
        compliance/traces/{trace}/flow/ compliance/traces/{trace}/?holder_id={handle.id}
        compliance/requests/{closed.id}/receipt/
        compliance/erase/?id={handle.id} compliance/erasures/ compliance/erasures/{erasure}/ {run}/data/
        compliance/found/{agent.id}/ {project}/data/ {project}/owners/ audit/verify/
        audit/ tokens/ projects/ {project}/people/ {project}/people/{cast.owner.user.id}/ {project}/policy/
        {project}/policy/1/ {project}/policy/proposals/{proposal.id}/ {project}/vaults/ {project}/{vault}/
        {project}/{vault}/{credential.id}/ {project}/templates/ {project}/templates/new/
        {project}/templates/{template.id}/ {project}/folders/ {project}/toolchains/
        {project}/notifications/ {project}/model/
        {project}/backends/ {project}/backends/e2b/ {project}/compare/ {comparison}
        {project}/forges/ runs/{cloned.id}/ runs/{cloned.id}/pull-requests/new/ approvals/{pull["approval_id"]}/
        accounts/2fa/ accounts/password/change/ accounts/password/set/
        accounts/logout/ accounts/inactive/""".split()


def unlisted(paths):
    """The names of the pages that these paths leave out, and of those that are wrongly said to be none."""
    named = {each.name for each in urlpatterns if getattr(each, "name", None)}
    return (named - {resolve(path.partition("?")[0]).url_name for path in paths}) ^ set(NOT_PAGES.split())
