from urllib.parse import urlsplit

from django.db import models

from apps.accounts.models import Project
from apps.sealing.fields import Sealed
from apps.sealing.owners import KeyOwner


class ForgeKind(models.TextChoices):
    GITHUB = "github", "GitHub"
    GITLAB = "gitlab", "GitLab"
    GITEA = "gitea", "Gitea"
    FORGEJO = "forgejo", "Forgejo"


class Forge(KeyOwner):
    """A forge that a project has connected, so that Sandgate can open pull requests there."""

    id_prefix = "forge"

    project = models.ForeignKey(Project, models.CASCADE, related_name="forges")
    kind = models.CharField(max_length=20, choices=ForgeKind)
    # The address of its pages, with no final slash. It has a path if the forge is served below one.
    url = models.CharField(max_length=500)
    account = models.CharField(max_length=200)  # whose token it is, as the forge said
    sealed_token = models.BinaryField()

    token = Sealed[str](str, empty="")

    class Meta:
        constraints = (models.UniqueConstraint(fields=("project", "url"), name="one_forge_for_each_address"),)

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def api_url(self) -> str:
        if self.kind == ForgeKind.GITLAB:
            return f"{self.url}/api/v4"
        if self.kind != ForgeKind.GITHUB:
            return f"{self.url}/api/v1"
        # GitHub's own services have the API on a host of its own. GitHub Enterprise Server has it below a path.
        if self.host == "github.com" or self.host.endswith(".ghe.com"):
            return self.url.replace("://", "://api.", 1)
        return f"{self.url}/api/v3"
