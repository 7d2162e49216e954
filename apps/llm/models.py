from django.db import models
from django.utils import timezone

from apps.accounts.models import Project
from apps.core.ids import Identified
from apps.sealing.fields import Sealed


class Api(models.TextChoices):
    RESPONSES = "responses", "Responses"
    CHAT = "chat", "Chat Completions"
    MESSAGES = "messages", "Messages"


class ProjectEndpoint(Identified):
    """One of a project's own model endpoints. Its API key is sealed under an encryption key that has the row's id."""

    id_prefix = "endpoint"

    project = models.ForeignKey(Project, models.CASCADE, related_name="endpoints")
    base_url = models.CharField(max_length=500)
    api = models.CharField(max_length=20, choices=Api)
    region = models.CharField(max_length=50, blank=True)
    retention_days = models.PositiveIntegerField(null=True)  # for which the provider keeps what it is sent
    takes_other_models = models.BooleanField(default=False)  # it gets the names that no endpoint lists
    sealed_api_key = models.BinaryField()

    api_key = Sealed[str](str, empty="")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project"], condition=models.Q(takes_other_models=True), name="one_endpoint_for_other_models"
            )
        ]

    @property
    def key_id(self) -> str:
        return self.id


class ListedModel(Identified):
    """A model that a project offers, with what its test found. Its name picks its endpoint, and its price."""

    id_prefix = "model"

    project = models.ForeignKey(Project, models.CASCADE, related_name="listed_models", db_index=False)
    endpoint = models.ForeignKey(ProjectEndpoint, models.CASCADE, null=True, related_name="+")  # else the server's
    name = models.CharField(max_length=200)
    listed_at = models.DateTimeField(default=timezone.now)  # or last tested
    context_tokens = models.PositiveIntegerField(null=True)  # as its server last said
    # These are None if it was never tested for them.
    calls_tools = models.BooleanField(null=True)
    sees_pictures = models.BooleanField(null=True)
    takes_freeform = models.BooleanField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_endpoint_for_a_model")]
