from django.db import models
from django.utils import timezone

from apps.accounts.models import Project, User
from apps.core.ids import Identified
from apps.environments.config_types import EnvironmentConfig
from apps.environments.toolchain_layouts import ToolchainLayout, layout_of
from apps.sealing.fields import Sealed
from apps.sealing.owners import KeyOwner


class Upload(KeyOwner):
    """An uploaded file, whose content is the blob with the same id. A run or template that uses it takes a copy."""

    id_prefix = "file"

    project = models.ForeignKey(Project, models.CASCADE, related_name="uploads")
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    purpose = models.CharField(max_length=20)
    size = models.BigIntegerField()
    expires_at = models.DateTimeField(null=True, db_index=True)
    sealed_name = models.BinaryField()

    name = Sealed[str](str)


class Template(KeyOwner):
    id_prefix = "template"

    project = models.ForeignKey(Project, models.CASCADE, related_name="templates")
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    sealed_name = models.BinaryField()
    sealed_environment = models.BinaryField()

    name = Sealed[str | None](str | None)
    environment = Sealed[EnvironmentConfig](EnvironmentConfig)


class FolderRoot(Identified):
    """A folder on the server, at or below which a project's runs can use folders."""

    id_prefix = "root"

    project = models.ForeignKey(Project, models.CASCADE, related_name="folder_roots")
    path = models.TextField()
    added_by = models.CharField(max_length=150)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "path"], name="one_folder_root")]


class Toolchain(Identified):
    """A folder of programs on the server, which a project's sandboxes get read-only."""

    id_prefix = "toolchain"

    project = models.ForeignKey(Project, models.CASCADE, related_name="toolchains")
    path = models.TextField()
    bin_folders = models.JSONField(default=list)  # for the PATH. With none, those that are usual for its kind
    added_by = models.CharField(max_length=150)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "path"], name="one_toolchain")]

    @property
    def layout(self) -> ToolchainLayout:
        return layout_of(self.path, self.bin_folders)
