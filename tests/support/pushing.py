"""A run in a new project whose workspace is a clone from Gitea, with a credential that can push there."""

COMMIT = "git add --all && git commit --quiet --message"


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
        """Start a run whose one call is these commands."""
        return self.cast.owner.start(
            " && ".join(commands),
            network="enabled",
            workspace=[{"type": "git", "url": self.repository.url}],
            vault_ids=[self.credential.vault_id],
            **options,
        )
