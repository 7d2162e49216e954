from typing import Any

from django.db import models

from apps.accounts.models import Project, User
from apps.sealing.fields import Sealed
from apps.sealing.owners import KeyOwner


class SavedAgent(KeyOwner):
    id_prefix = "agent"
    project = models.ForeignKey(Project, models.CASCADE, related_name="saved_agents")
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    sealed_fields = models.BinaryField()

    fields = Sealed[dict[str, Any]](dict[str, Any])  # as the Agents API spells them
