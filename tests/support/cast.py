"""A project of its own for each test, with the same cast. Each person is made when first named."""

import contextlib
import secrets
from functools import cached_property

import httpx2
from django.conf import settings
from django.test import Client
from websockets.sync.client import connect

from apps.accounts.members import create_project, create_user
from apps.accounts.tokens import issue_token
from apps.audit.log import SYSTEM
from apps.core.errors import NotFound
from apps.lifecycle.stop import begin_stop
from apps.llm.connecting import connect_endpoint
from apps.policy.document import Policy
from apps.policy.new_projects import FIRST_POLICY
from apps.policy.versions import save_policy
from apps.runs.models import Run, Turn, TurnStatus
from apps.runs.writer import writing
from tests.support.clients import Caller

CSRF_SECRET = "c" * 32
ROLES = {
    "owner": "member",
    "teammate": "member",
    "reviewer": "reviewer",
    "operator": "operator",
    "officer": "compliance",
    "admin": "admin",
}


class Person(Caller):
    def __init__(self, url, user, project):
        super().__init__(url, issue_token(user=user, project=project, label="test", days=None, actor=SYSTEM))
        self.user, self.name = user, user.username

    @cached_property
    def cookies(self):
        client = Client()
        client.force_login(self.user)
        name = settings.SESSION_COOKIE_NAME
        return {name: client.cookies[name].value, "csrftoken": CSRF_SECRET}

    @cached_property
    def web(self):
        """Signed in, for the pages."""
        headers = {"X-CSRFToken": CSRF_SECRET}
        return httpx2.Client(base_url=self.url, cookies=self.cookies, headers=headers, timeout=60, verify=False)

    def socket(self, path, origin=None, **options):
        headers = {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}
        address = self.url.replace("http", "ws") + path
        return connect(
            address, origin=origin or self.url, additional_headers=headers, proxy=None, max_size=None, **options
        )


class Cast:
    expects_errors = False  # in the server's logs

    def __init__(self, url):
        """Its project has no version of its policy, so every key has its default, until `as_new_project`."""
        self.url = url
        self.project = create_project(slug=f"p{secrets.token_hex(4)}", actor=SYSTEM)

    def __getattr__(self, name):
        if name not in ROLES:
            raise AttributeError(name)
        setattr(self, name, person := self.add(name, ROLES[name]))
        return person

    @cached_property
    def outsider(self):
        """An admin, but of another project."""
        return Cast(self.url).admin

    def add(self, name, *roles, is_service=False):
        name = f"{name}-{self.project.slug}"
        user = create_user(name=name, project=self.project, roles=roles, actor=SYSTEM, is_service=is_service)
        return Person(self.url, user, self.project)

    def set_policy(self, **fields):
        save_policy(project=self.project, policy=Policy(**fields), actor=SYSTEM)

    def as_new_project(self, **fields):
        """Save the policy that a new project starts with. `fields` are set on top, and `network` is merged."""
        first = FIRST_POLICY.model_dump()
        network = first["network"] | fields.pop("network", {})
        self.set_policy(**first | fields | {"network": network})

    def set(self, document, **fields):
        """The project's limits, thresholds, rates or prices."""
        self.admin.put(f"/projects/{self.project}/{document}", **fields)

    def connect(self, endpoint):
        """As the project's only endpoint, which so gets every name."""
        replaced = self.project.endpoints.first()
        return connect_endpoint(project=self.project, endpoint=endpoint, actor=SYSTEM, replaced=replaced)

    def use(self, backend, *waived, **settings):
        self.admin.put(path := f"/projects/{self.project}/backends/{backend}", **settings)
        for control in waived:
            self.admin.put(f"{path}/waivers/{control}", reason="It is only a test")

    def stop_what_is_left(self):
        """Hundreds of live sandboxes would slow the later tests."""
        for run_id in Run.objects.filter(project=self.project).exclude(host_id="").values_list("id", flat=True):
            with contextlib.suppress(NotFound), writing(run_id) as writer:
                begin_stop(writer, actor=SYSTEM, reason="Its test is over")

    def failed_turns(self):
        turns = Turn.objects.filter(run__project=self.project, status=TurnStatus.FAILED).order_by("id")
        return [f"{turn.run_id}: {turn.error}" for turn in turns]

    def audit(self, run):
        return self.officer.get("/audit", run=run.id)["data"]
