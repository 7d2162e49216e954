"""A run in a new project whose workspace is a clone from Gitea, with a credential that can push there."""

from tests.support.installation import eventually

COMMIT = "git add --all && git commit --quiet --message"
MAIN = "refs/heads/main"
NEW_BRANCH = f"git checkout -qb fix && echo two >> app.txt && {COMMIT} Fix"


class Pusher:
    def __init__(self, cast, upstream, gitea, source=None):
        self.cast = cast
        self.upstream = upstream
        self.gitea = gitea
        self.repository = gitea.repository(source or {"app.txt": "one\n"}, is_private=True)
        self.token = gitea.token()
        self.credential = cast.admin.add_credential(self.token, gitea.entry)
        self.set_policy()

    def set_policy(self, network=None, **fields):
        self.cast.as_new_project(network=self.upstream.network(**(network or {})), **fields)

    def start(self, *commands, **options):
        """Start a run that has a call for each command."""
        return self.cast.owner.start(
            "\n".join(commands),
            network="enabled",
            workspace=[{"type": "git", "url": self.repository.url}],
            vault_ids=[self.credential.vault_id],
            **options,
        )

    def deny_all(self, handle):
        """Deny each request of the run until it rests, and return them."""

        def deny_or_finish():
            for approval in handle.owner.get("/approvals", run=handle.id, status="pending")["data"]:
                self.cast.reviewer.decide(approval, "deny")
            return handle.state == "idle"

        eventually(deny_or_finish, 180)
        return self.cast.reviewer.get("/approvals", run=handle.id, limit=100)["data"]


def requests_of(handle):
    return handle.owner.get(f"/runs/{handle.id}/requests", limit=100)["data"]


def pushes_of(handle):
    return [(each["verdict"], each["cause"]) for each in requests_of(handle) if each["kind"] == "push"]


def subjects(commits):
    return [commit["message"] for commit in commits]
