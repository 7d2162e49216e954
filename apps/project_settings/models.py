"""The table of projects' settings."""

from django.db import models

from apps.accounts.models import Project


class ProjectDocument(models.Model):
    """One of a project's groups of settings. Whatever it leaves out has its default."""

    pk = models.CompositePrimaryKey("project_id", "name")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+", db_index=False)
    name = models.CharField(max_length=20)
    content = models.JSONField()

    class Meta:
        db_table = "budgets_projectdocument"
