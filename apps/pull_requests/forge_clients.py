"""What Sandgate asks of each kind of forge. `path` is a repository's place on it, such as owner/name."""

import base64
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, Field

from apps.egress.git.remote import Remote
from apps.forges.models import Forge, ForgeKind
from apps.pull_requests.forge_http import ForgeHttp, ForgeProblem

T = TypeVar("T")
Number = Annotated[int, Field(gt=0, lt=2**31)]
AccountName = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,200}$")]


@dataclass(frozen=True)
class RemotePull:
    """A pull request as its forge has it now."""

    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    base: str
    head_commit: str


class ForgeClient(ABC):
    git_user: ClassVar[str]  # the name that goes with the token in git's login
    needed_scopes: ClassVar[str]

    def __init__(self, forge: Forge, token: str) -> None:
        self._forge = forge
        self._token = token
        self._http = ForgeHttp(forge, token)

    def remote(self, path: str) -> Remote:
        login = base64.b64encode(f"{self.git_user}:{self._token}".encode())
        return Remote(f"{self._forge.url}/{path}.git", [(b"Authorization", b"Basic " + login)], self._http.connect)

    def require_writable(self, path: str) -> None:
        """Refuse now what the forge would refuse only after a reviewer's work."""
        if not self._is_writable(path):
            raise ForgeProblem(
                f"The forge's account {self._forge.account} can't open pull requests in {path}. "
                "Give it write access there, and check that the repository isn't archived."
            )
        self.require_push_login(path)

    def require_push_login(self, path: str) -> None:
        """A forge's API tells what the account may do, but the token's scopes can allow less."""
        try:
            self._http.push_nothing(self.remote(path))
        except ForgeProblem as problem:
            if problem.http_status in (401, 403):
                problem.message += f" It needs {self.needed_scopes}. An admin can replace it."
            raise

    @abstractmethod
    def check_token(self) -> str:
        """Return the name of the token's account."""

    @abstractmethod
    def get(self, path: str, number: int) -> RemotePull | None: ...

    @abstractmethod
    def find(self, path: str, *, head: str, base: str) -> RemotePull | None:
        """Return the pull request of the branch `head`, in whatever state."""

    @abstractmethod
    def open_draft(self, path: str, *, head: str, base: str, title: str, body: str) -> RemotePull: ...

    @abstractmethod
    def _is_writable(self, path: str) -> bool: ...

    def _get(self, api_path: str, shape: type[T], **query: str) -> T:
        return self._http.read(self._http.request("GET", api_path, params=query or None), shape)

    def _get_if_there(self, api_path: str, shape: type[T]) -> T | None:
        try:
            return self._get(api_path, shape)
        except ForgeProblem as problem:
            if problem.http_status == 404:
                return None
            raise

    def _post(self, api_path: str, shape: type[T], **body: object) -> T:
        return self._http.read(self._http.request("POST", api_path, json=body), shape)


class _User(BaseModel):
    login: AccountName


class _Repository(BaseModel):
    archived: bool = False
    permissions: dict[str, bool] = {}


class _Branch(BaseModel):
    ref: str
    sha: str


class _Pull(BaseModel):
    number: Number
    state: Literal["open", "closed"]
    merged_at: str | None = None
    base: _Branch
    head: _Branch


class _PullsClient(ForgeClient):
    """What GitHub and Gitea have in common."""

    git_user = "x-access-token"
    page_name: ClassVar[str]  # in the address of a pull request's page

    def get(self, path: str, number: int) -> RemotePull | None:
        pull = self._get_if_there(f"/repos/{path}/pulls/{number}", _Pull)
        return self._remote_pull(path, pull) if pull else None

    def _is_writable(self, path: str) -> bool:
        repository = self._get_if_there(f"/repos/{path}", _Repository)
        return repository is not None and not repository.archived and repository.permissions.get("push", True)

    def _remote_pull(self, path: str, pull: _Pull) -> RemotePull:
        url = f"{self._forge.url}/{path}/{self.page_name}/{pull.number}"
        return RemotePull(pull.number, url, "merged" if pull.merged_at else pull.state, pull.base.ref, pull.head.sha)


class GitHub(_PullsClient):
    page_name = "pull"
    needed_scopes = "write access to contents and pull requests, or the scope repo"

    def check_token(self) -> str:
        response = self._http.request("GET", "/user")
        scopes = response.headers.get("X-OAuth-Scopes")  # only a classic token has any
        if scopes is not None and {"repo", "public_repo"}.isdisjoint(scopes.replace(",", " ").split()):
            raise ForgeProblem("This token can't write to repositories.", 403)
        return self._http.read(response, _User).login

    def find(self, path: str, *, head: str, base: str) -> RemotePull | None:
        owner, _, _ = path.partition("/")
        pulls = self._get(f"/repos/{path}/pulls", list[_Pull], head=f"{owner}:{head}", state="all")
        return next((self._remote_pull(path, pull) for pull in pulls if pull.head.ref == head), None)

    def open_draft(self, path: str, *, head: str, base: str, title: str, body: str) -> RemotePull:
        pull = self._post(f"/repos/{path}/pulls", _Pull, head=head, base=base, title=title, body=body, draft=True)
        return self._remote_pull(path, pull)


class Gitea(_PullsClient):
    """Forgejo has the same API."""

    page_name = "pulls"
    needed_scopes = "the scopes write:repository and read:user"

    def check_token(self) -> str:
        return self._get("/user", _User).login

    def find(self, path: str, *, head: str, base: str) -> RemotePull | None:
        pull = self._get_if_there(f"/repos/{path}/pulls/{quote(base, safe='')}/{head}", _Pull)
        return self._remote_pull(path, pull) if pull else None

    def open_draft(self, path: str, *, head: str, base: str, title: str, body: str) -> RemotePull:
        pull = self._post(f"/repos/{path}/pulls", _Pull, head=head, base=base, title=f"WIP: {title}", body=body)
        return self._remote_pull(path, pull)


class _GitLabUser(BaseModel):
    username: AccountName


class _GitLabToken(BaseModel):
    scopes: list[str]


class _GitLabProject(BaseModel):
    archived: bool = False
    can_create_merge_request_in: bool = True


class _MergeRequest(BaseModel):
    iid: Number
    state: Literal["opened", "closed", "locked", "merged"]
    source_project_id: int | None
    target_project_id: int
    target_branch: str
    sha: str | None = None


class GitLab(ForgeClient):
    git_user = "oauth2"
    needed_scopes = "the scope api, and the role Developer"

    def check_token(self) -> str:
        user = self._get("/user", _GitLabUser)
        token = self._get_if_there("/personal_access_tokens/self", _GitLabToken)
        if token and "api" not in token.scopes:
            raise ForgeProblem("This token can't open merge requests.", 403)
        return user.username

    def get(self, path: str, number: int) -> RemotePull | None:
        request = self._get_if_there(f"{self._project(path)}/merge_requests/{number}", _MergeRequest)
        return self._remote_pull(path, request) if request else None

    def find(self, path: str, *, head: str, base: str) -> RemotePull | None:
        api_path = f"{self._project(path)}/merge_requests"
        for request in self._get(api_path, list[_MergeRequest], source_branch=head, state="all"):
            if request.source_project_id == request.target_project_id:  # anyone's fork can have a branch of that name
                return self._remote_pull(path, request)
        return None

    def open_draft(self, path: str, *, head: str, base: str, title: str, body: str) -> RemotePull:
        fields = {"source_branch": head, "target_branch": base, "title": f"Draft: {title}", "description": body}
        return self._remote_pull(path, self._post(f"{self._project(path)}/merge_requests", _MergeRequest, **fields))

    def _is_writable(self, path: str) -> bool:
        project = self._get_if_there(self._project(path), _GitLabProject)
        return project is not None and not project.archived and project.can_create_merge_request_in

    def _project(self, path: str) -> str:
        return f"/projects/{quote(path, safe='')}"

    def _remote_pull(self, path: str, request: _MergeRequest) -> RemotePull:
        url = f"{self._forge.url}/{path}/-/merge_requests/{request.iid}"
        # A merge request is locked only while it is being merged.
        state: Literal["open", "closed", "merged"] = "merged"
        if request.state == "opened":
            state = "open"
        elif request.state == "closed":
            state = "closed"
        return RemotePull(request.iid, url, state, request.target_branch, request.sha or "")


CLIENTS: dict[str, type[GitHub | GitLab | Gitea]] = {
    ForgeKind.GITHUB: GitHub,
    ForgeKind.GITLAB: GitLab,
    ForgeKind.GITEA: Gitea,
    ForgeKind.FORGEJO: Gitea,
}


def client_for(forge: Forge) -> ForgeClient:
    return CLIENTS[forge.kind](forge, forge.token)
