from django.db import models

from apps.accounts.models import Project
from apps.core.ids import Identified
from apps.sealing.fields import Sealed


class Api(models.TextChoices):
    RESPONSES = "responses", "Responses"
    CHAT = "chat", "Chat Completions"


class ProjectEndpoint(Identified):
    """A project's own model endpoint. Its API key is sealed under an encryption key that has the row's id."""

    id_prefix = "endpoint"

    project = models.OneToOneField(Project, models.CASCADE, related_name="endpoint")
    base_url = models.CharField(max_length=500)
    api = models.CharField(max_length=20, choices=Api)
    default_model = models.CharField(max_length=200)
    region = models.CharField(max_length=50, blank=True)
    retention_days = models.PositiveIntegerField(null=True)  # for which the provider keeps what it is sent
    sealed_api_key = models.BinaryField()

    api_key = Sealed[str](str, empty="")

    @property
    def key_id(self) -> str:
        return self.id
