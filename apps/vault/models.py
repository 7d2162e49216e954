from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.accounts.models import Project, User
from apps.sealing.fields import Sealed
from apps.sealing.owners import KeyOwner
from apps.vault.shapes import Auth


class Labelled(KeyOwner):
    """A row with a name and metadata, sealed under a key of its own."""

    sealed_name = models.BinaryField()
    sealed_metadata = models.BinaryField()

    name = Sealed[str | None](str | None)
    metadata = Sealed[dict[str, str]](dict[str, str], empty={})

    class Meta:
        abstract = True


class Vault(Labelled):
    id_prefix = "vault"

    project = models.ForeignKey(Project, models.CASCADE, related_name="vaults")
    # A personal vault is for its owner's runs alone. One without an owner is the project's.
    owner = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")

    @property
    def is_personal(self) -> bool:
        return self.owner_id is not None


class Credential(Labelled):
    id_prefix = "credential"

    vault = models.ForeignKey(Vault, models.CASCADE, related_name="credentials")
    # These users may attach the credential to a run. Without a list, every member may. A personal one lists its owner.
    attacher_ids = ArrayField(models.CharField(max_length=40), null=True)
    expires_at = models.DateTimeField(null=True)
    asks_first = models.BooleanField(default=False)
    sealed_auth = models.BinaryField()
    sealed_secrets = models.BinaryField()

    auth = Sealed[Auth](Auth)
    # This has `value`, and for OAuth also `refresh_token` and `client_secret`. Only the proxy and masking read it.
    secrets = Sealed[dict[str, str]](dict[str, str], empty={})

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    def may_be_attached_by(self, user_id: str) -> bool:
        return self.attacher_ids is None or user_id in self.attacher_ids
