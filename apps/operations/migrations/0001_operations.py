import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("runs", "0003_desk"),
    ]

    operations = [
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                (
                    "cause",
                    models.CharField(
                        choices=[
                            ("worker_lost", "Worker lost"),
                            ("no_worker", "No worker"),
                            ("model_silent", "Model not answering"),
                            ("command_silent", "Silent command"),
                            ("repeating", "Repeating itself"),
                            ("approval_overdue", "Approval overdue"),
                            ("result_overdue", "Function result overdue"),
                            ("stop_unconfirmed", "Stop unconfirmed"),
                            ("budget", "Budget reached"),
                            ("turn_failed", "Turn failed"),
                            ("low_disk", "Low disk"),
                        ],
                        max_length=20,
                    ),
                ),
                ("subject_id", models.CharField(blank=True, max_length=40)),
                ("message", models.CharField(max_length=500)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("acknowledged_by", models.CharField(blank=True, max_length=150)),
                ("resolved_at", models.DateTimeField(db_index=True, null=True)),
                (
                    "project",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="alerts", to="runs.run"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
    ]
