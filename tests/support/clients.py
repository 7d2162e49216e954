"""Someone with a token, using Sandgate only through its two APIs."""

import base64
import html
from functools import cached_property

import httpx2
import openai

from tests.support.installation import eventually

RESTING = ("idle", "failed", "stopped")


def inline(path, content):
    data = content.encode() if isinstance(content, str) else content
    return {"type": "inline", "path": path, "data": base64.b64encode(data).decode()}


def message_event(text):
    content = [{"type": "input_text", "text": text}]
    return {"type": "agent.session.input.message", "input": [{"role": "user", "content": content}]}


class Caller:
    def __init__(self, url, token):
        self.url, self.token = url, token

    @classmethod
    def from_command_line(cls, installation, name, role):
        installation.cli("add_user", name, "--role", role)
        return cls(installation.url, installation.cli("add_token", name))

    @cached_property
    def http(self):
        # verify=False only spares loading certificates, which plain HTTP doesn't use.
        return httpx2.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {self.token}"}, timeout=60, verify=False
        )

    @cached_property
    def sdk(self):
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=self.token, http_client=self.http, _strict_response_validation=True
        )

    @property
    def sessions(self):
        return self.sdk.beta.agents.sessions

    @property
    def vaults(self):
        return self.sdk.beta.agents.vaults

    def add_credential(self, value, *hosts, variable="TOKEN", **terms):
        """In a vault of its own."""
        networking = {"type": "limited", "allowed_hosts": hosts} if hosts else {"type": "unrestricted"}
        auth = {
            "type": "environment_variable",
            "secret_name": variable,
            "secret_value": value,
            "networking": networking,
        }
        vault = self.vaults.create(name="Services")
        return self.vaults.credentials.create(vault.id, name="Deploy token", auth=auth, extra_body={"sandgate": terms})

    def get(self, path, **params):
        response = self.http.get(f"/api/v1{path}", params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, path, /, **body):
        return self.http.post(f"/api/v1{path}", json=body)

    def put(self, path, **body):
        response = self.http.put(f"/api/v1{path}", json=body)
        assert response.is_success, response.text

    def start(
        self,
        text="Go.",
        model="playbook",
        *,
        setup=(),
        files=None,
        env=None,
        options=None,
        network=None,
        workspace=None,
        environment=None,
        **fields,
    ):
        """`network` is its access, or a list of allowed domains. `workspace` is a list of entries."""
        network = (
            {"access": "restricted", "allowed_domains": network}
            if isinstance(network, list)
            else network and {"access": network}
        )
        options = {**(options or {}), "workspace": workspace and {"entries": workspace}}
        environment = {
            "type": "openai_hosted",
            "setup_commands": [{"command": command} for command in setup] or None,
            "files": [inline(path, content) for path, content in (files or {}).items()] or None,
            "env": env,
            "network": network,
            **(environment or {}),
        }
        agent = {"model": getattr(model, "name", model), **fields.pop("agent", {})}
        session = self.sessions.create(
            agent=agent, environment=environment, input=text, extra_body={"sandgate": options}, **fields
        )
        return RunHandle(self, session.id)

    def finish(self, *arguments, **options):
        return self.start(*arguments, **options).wait()

    def trace(self, value=None, **fields):
        reply = self.post("/traces", value=value, **fields)
        assert reply.status_code == 200, reply.text
        return eventually(
            lambda: (trace := self.get(f"/traces/{reply.json()['id']}"))["status"] == "complete" and trace
        )

    def erase(self, *runs, until="complete", reason="They asked", **fields):
        reply = self.post("/erasures", run_ids=[run.id for run in runs], reason=reason, **fields)
        assert reply.status_code == 200, reply.text
        return self.erasure(reply.json()["id"], until)

    def erasure(self, erasure_id, status="complete"):
        return eventually(lambda: (erasure := self.get(f"/erasures/{erasure_id}"))["status"] == status and erasure, 60)

    def decide(self, approval, decision="approve", **fields):
        body = {"decision": decision, "digest": approval["digest"], **fields}
        return self.post(f"/approvals/{approval['id']}/decision", **body)


class RunHandle:
    def __init__(self, owner, run_id):
        self.owner, self.id = owner, run_id

    @property
    def facts(self):
        return self.owner.get(f"/runs/{self.id}")

    @property
    def state(self):
        return self.facts["state"]

    @property
    def session(self):
        return self.owner.sessions.retrieve(self.id)

    @property
    def snapshots(self):
        return self.owner.get(f"/runs/{self.id}/snapshots")["data"]

    @property
    def calls(self):
        return self.owner.get(f"/runs/{self.id}/tool-calls")["data"]

    @property
    def outputs(self):
        return [self.output(call).decode() for call in self.calls]

    @property
    def exit_codes(self):
        return [call["exit_code"] for call in self.calls]

    @property
    def approvals(self):
        return self.owner.get("/approvals", run=self.id)["data"]

    @property
    def connections(self):
        return self.owner.get(f"/runs/{self.id}/connections")["data"]

    @property
    def page(self):
        return html.unescape(self.owner.web.get(f"/runs/{self.id}/").text)

    @property
    def turn(self):
        return self.owner.sessions.turns.list(self.id).data[0]

    @property
    def items(self):
        return list(self.owner.sessions.items.list(self.id, order="asc", limit=100))

    def output(self, call):
        reply = self.owner.http.get(f"/api/v1/runs/{self.id}/tool-calls/{call['id']}/output")
        assert reply.status_code == 200, reply.text
        return reply.content

    def wait(self, *states, seconds=60):
        eventually(lambda: self.state in (states or RESTING), seconds)
        return self

    def wait_for_output(self, text):
        eventually(lambda: any(text.encode() in self.output(call) for call in self.calls))
        return self

    def stuck(self, words):
        return eventually(lambda: words in (reason := self.facts["stuck_reason"] or "") and reason)

    def events_until(self, kind):
        """From its first, through the SDK's strict types."""
        found = []
        with self.owner.sessions.events.stream(self.id, extra_headers={"Last-Event-ID": "0"}) as stream:
            for event in stream:
                found.append(event)
                if event.type == f"agent.session.{kind}":
                    break
        return found

    def pending(self):
        """Waits for the oldest pending approval."""
        return eventually(lambda: self.owner.get("/approvals", run=self.id, status="pending")["data"])[0]

    def rehearsed(self):
        """The oldest pending approval, once its rehearsal is over."""
        return eventually(lambda: (approval := self.pending())["rehearsal_state"] != "pending" and approval)

    def send(self, text):
        self.owner.sessions.events.create(self.id, events=[message_event(text)])
        return self

    def cancel(self):
        self.owner.sessions.events.create(self.id, events=[{"type": "agent.session.input.cancel"}])
        return self
