"""This app takes over a table that `budgets` made. The database doesn't change."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [("budgets", "0002_project_settings")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="ProjectDocument",
                    fields=[
                        (
                            "pk",
                            models.CompositePrimaryKey(
                                "project_id", "name", blank=True, editable=False, primary_key=True, serialize=False
                            ),
                        ),
                        ("name", models.CharField(max_length=20)),
                        ("content", models.JSONField()),
                        (
                            "project",
                            models.ForeignKey(
                                db_index=False,
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="+",
                                to="accounts.project",
                            ),
                        ),
                    ],
                    options={"db_table": "budgets_projectdocument"},
                ),
            ],
        ),
    ]
