import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_lasting_revocations"),
        ("llm", "0002_compliance"),
    ]

    operations = [
        migrations.CreateModel(
            name="ListedModel",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=200)),
                ("listed_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("context_tokens", models.PositiveIntegerField(null=True)),
                ("calls_tools", models.BooleanField(null=True)),
                ("sees_pictures", models.BooleanField(null=True)),
                ("takes_freeform", models.BooleanField(null=True)),
            ],
        ),
        migrations.AddField(
            model_name="projectendpoint",
            name="takes_other_models",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="projectendpoint",
            name="api",
            field=models.CharField(
                choices=[("responses", "Responses"), ("chat", "Chat Completions"), ("messages", "Messages")],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="projectendpoint",
            name="project",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="endpoints", to="accounts.project"
            ),
        ),
        migrations.AddConstraint(
            model_name="projectendpoint",
            constraint=models.UniqueConstraint(
                condition=models.Q(("takes_other_models", True)),
                fields=("project",),
                name="one_endpoint_for_other_models",
            ),
        ),
        migrations.AddField(
            model_name="listedmodel",
            name="endpoint",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="llm.projectendpoint"
            ),
        ),
        migrations.AddField(
            model_name="listedmodel",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="listed_models",
                to="accounts.project",
            ),
        ),
        migrations.AddConstraint(
            model_name="listedmodel",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="one_endpoint_for_a_model"),
        ),
    ]
