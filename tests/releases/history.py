"""What happened in a stored installation, done through the command line, the pages and the APIs."""

from tests.releases.pages import Pages
from tests.support.clients import Caller, inline
from tests.support.installation import eventually
from tests.support.model_server import ModelServer, call, escalate, patch, run, say, think

PASSWORD = "a throwaway password"
SECRET = "a-throwaway-credential"
ERASED_VALUE = "customer-4711"
ROLES = {"owner": "member", "reviewer": "reviewer", "operator": "operator", "officer": "compliance", "admin": "admin"}
RULES = 'prefix_rule(["rm", "-rf"], "forbidden")\nprefix_rule(["git", "push"], "prompt", justification="It publishes.")'
LOOK_UP = {"type": "function", "name": "look_up", "description": "Finds an order.", "parameters": {"type": "object"}}
FILES = "mkdir -p src/empty; echo 'echo ran' > src/tool; chmod 750 src/tool; ln -s src/tool link; echo kept > ~/note"


class History:
    def __init__(self, sandgate, upstream):
        self.sandgate, self.upstream, self.model = sandgate, upstream, ModelServer()
        self.people = {name: Caller.from_command_line(sandgate, name, role) for name, role in ROLES.items()}
        self.owner, self.reviewer, self.operator, self.officer, self.admin = self.people.values()
        self.runs = {}

    def play(self):
        """Returns what a test can't read back: the secrets, and which run is which."""
        self._set_up_project()
        self._work_with_files()
        self._work_with_models()
        receipt = self._answer_a_deletion_request()
        self._leave_work_open()
        return {
            "tokens": {name: person.token for name, person in self.people.items()},
            "password": PASSWORD,
            "second_factor": self.second_factor,
            "credential": SECRET,
            "webhook": {"id": self.webhook.id, "secret": self.webhook.signing_secret},
            "runs": {name: handle.id for name, handle in self.runs.items()},
            "erased_value": ERASED_VALUE,
            "receipt": receipt,
        }

    def _pages_of(self, name):
        pages = Pages(self.sandgate.url)
        pages.submit(self.sandgate.cli("login_link", name), password=PASSWORD)
        return pages

    def _set_up_project(self):
        admin, project = self.admin, "/projects/default"
        self.sandgate.cli("add_user", "application", "--role", "member", "--service")
        admin.put(f"{project}/policy", rules=RULES)
        network = self.upstream.network("api.test", deny=["ads.example"])
        admin.put(f"{project}/policy", rules=RULES, network=network, tools={"look_up": {"class": "read"}})
        admin.put(f"{project}/limits", steps_per_turn=50)
        admin.put(f"{project}/prices", model="scripted", input=1.25, output=10)
        admin.put(f"{project}/backends/e2b/waivers/rehearsal", reason="It is only an example")
        self.credential = admin.add_credential(SECRET, self.upstream.entry())
        # Neither a start nor a restore makes such an event, so nothing is sent to this address again.
        events, url = ["agent.session.created"], self.upstream.url(path="/events")
        self.webhook = admin.sdk.webhooks.create(name="Listener", url=url, event_types=events)

        self.admin_pages, reviewer_pages = self._pages_of("admin"), self._pages_of("reviewer")
        endpoint = {"base_url": self.model.url, "api": "responses", "api_key": "a-throwaway-key"}
        self.admin_pages.submit(f"{project}/model/", model=self.model.script().name, **endpoint)
        self.second_factor = reviewer_pages.add_second_factor(PASSWORD)

    def _work_with_files(self):
        owner = self.owner
        upload = owner.sdk.files.create(file=("orders.csv", b"order,total\n1,20\n"), purpose="user_data")
        template = owner.sdk.beta.agents.environments.templates.create(
            name="Base",
            env={"GREETING": "grüß dich"},
            files=[inline("/workspace/README", "A run's own files replace this.\n")],
            setup_commands=[{"command": "git init -q --template= && echo 'print(1)' > app.py"}],
            network={"access": "enabled"},
        )
        commands = [
            FILES,
            r"printf '\033[31mred\033[0m \377\000'; exit 3",
            f'curl -sS -H "Authorization: $TOKEN" {self.upstream.url()} https://ads.example',
            "rm -rf src",
            "# To record the work\n!git add app.py",
            "!touch .git/denied",
            "cp orders.csv outputs/; sed -i s/1/2/ app.py",
        ]
        files = [{"type": "file_id", "path": "/workspace/orders.csv", "file_id": upload.id}]
        self.runs["worked"] = worked = owner.start(
            "\n".join(commands),
            environment={"environment_template_id": template.id, "files": files},
            vault_ids=[self.credential.vault_id],
            metadata={"ticket": "17"},
        )
        self._decide(worked, scope="project", prefix="git add", reason="Routine.")
        self._decide(worked, "deny", reason="Not there.")
        worked.wait().send("!git add orders.csv && git add link\necho second > outputs/second.txt").wait()
        assert any(each["grant_id"] for each in worked.calls), worked.calls
        eventually(lambda: len(worked.snapshots) >= 3)
        self.officer.post("/holds", run_id=worked.id, reason="A dispute").raise_for_status()

    def _work_with_models(self):
        replies = [think("A plan", "opaque"), patch("*** Add File: a.txt\n+a")], call("look_up", {"order": 1})
        self.model.script(*replies, say("Order 1 is paid."), name="scripted")
        agent = self.owner.sdk.beta.agents.create(model="scripted", name="Clerk", instructions="Help.", tools=[LOOK_UP])
        self.runs["modelled"] = modelled = self.owner.start("Is it paid?", "scripted", agent_id=agent.id)
        [action] = eventually(lambda: modelled.session.required_actions)
        result = {"type": "agent.session.input.tool_result", "success": True, "output": "paid"}
        ids = {"call_id": action.call_id, "turn_id": action.turn_id}
        self.owner.sessions.events.create(modelled.id, events=[result | ids])
        modelled.wait()

        script = self.model.script(run("echo from Codex"), escalate("true"), say("Done by Codex."))
        self.runs["codex"] = self.owner.start("Say something.", script, options={"harness": "codex"})
        self._decide(self.runs["codex"]).wait()

    def _answer_a_deletion_request(self):
        officer = self.officer
        self.runs["erased"] = erased = self.owner.finish(f"echo {ERASED_VALUE} | tee outputs/report")
        officer.post("/projects/default/stores", name="Help desk", owner="Support", advice="Delete the ticket.")
        request = officer.post("/deletion-requests", reference="DSR-17", owner="officer", due_on="2030-01-01").json()
        officer.trace(ERASED_VALUE, request_id=request["id"])
        erasure = officer.erase(erased, request_id=request["id"])
        for copy in erasure["outside_copies"]:
            officer.post(f"/erasures/{erasure['id']}/copies/{copy['id']}/sign-off", note="Done.").raise_for_status()
        officer.post(f"/deletion-requests/{request['id']}/close").raise_for_status()
        self.trace = officer.trace("order,total")
        return erasure["receipt"]

    def _leave_work_open(self):
        self.runs["stopped"] = stopped = self.owner.start("echo begun; sleep 600").wait_for_output("begun")
        self.operator.post(f"/runs/{stopped.id}/stop", reason="It takes too long").raise_for_status()
        stopped.wait("stopped")
        self.runs["waiting"] = waiting = self.owner.start("echo 'touch done' > tidy.sh\n!sh tidy.sh")
        waiting.rehearsed()
        eventually(lambda: waiting.snapshots)
        eventually(lambda: sum(each.path == "/events" for each in self.upstream.requests) >= len(self.runs))
        unsent = "SELECT 1 FROM notifications_delivery UNION ALL SELECT 1 FROM runs_happening"
        eventually(lambda: not self.sandgate.sql(unsent))
        # It comes last and hears only of requests, so nothing is ever sent to it.
        channel = {"label": "Reviews", "url": f"json://127.0.0.1:{self.upstream.plain_port}/", "hears": "requests"}
        self.admin_pages.submit("/projects/default/notifications/", **channel)

    def _decide(self, handle, decision="approve", **fields):
        reply = self.reviewer.decide(handle.rehearsed(), decision, **fields)
        assert reply.is_success, reply.text
        return handle
