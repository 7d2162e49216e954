import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("runs", "0005_compliance"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="CodexHistory",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("step", models.PositiveIntegerField()),
                ("sealed_items", models.BinaryField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Happening",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("project_id", models.CharField(max_length=40)),
                ("type", models.CharField(max_length=60)),
                ("data", models.JSONField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="SavedAgent",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("sealed_fields", models.BinaryField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="run",
            name="harness",
            field=models.CharField(
                choices=[("sandgate", "Sandgate's own"), ("codex", "Codex"), ("client", "Its owner's program")],
                default="sandgate",
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="is_released",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="saved_agent_id",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="submission",
            name="call_id",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="rate_rule",
            field=models.CharField(blank=True, max_length=200),
        ),
        migrations.AlterField(
            model_name="event",
            name="kind",
            field=models.CharField(
                choices=[
                    ("run.created", "Run Created"),
                    ("run.changed", "Run Changed"),
                    ("run.working", "Run Working"),
                    ("run.needs_results", "Run Needs Results"),
                    ("run.idle", "Run Idle"),
                    ("run.halted", "Run Halted"),
                    ("run.budget_reached", "Run Budget Reached"),
                    ("run.expired", "Run Expired"),
                    ("environment.suspended", "Environment Suspended"),
                    ("environment.connected", "Environment Connected"),
                    ("environment.expired", "Environment Expired"),
                    ("environment.reset", "Environment Reset"),
                    ("environment.ready", "Environment Ready"),
                    ("environment.failed", "Environment Failed"),
                    ("turn.created", "Turn Created"),
                    ("turn.started", "Turn Started"),
                    ("turn.ended", "Turn Ended"),
                    ("item.added", "Item Added"),
                    ("item.changed", "Item Changed"),
                    ("item.done", "Item Done"),
                    ("call.handed_over", "Call Handed Over"),
                    ("text", "Text"),
                    ("output", "Output"),
                    ("late_output", "Late Output"),
                ],
                max_length=24,
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(("rate_rule", ""), _negated=True), fields=["rate_rule", "started_at"], name="rated"
            ),
        ),
        migrations.AddField(
            model_name="codexhistory",
            name="run",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="runs.run"),
        ),
        migrations.AddField(
            model_name="codexhistory",
            name="turn",
            field=models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="runs.turn"),
        ),
        migrations.AddField(
            model_name="savedagent",
            name="owner",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="savedagent",
            name="project",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="saved_agents", to="accounts.project"
            ),
        ),
    ]
