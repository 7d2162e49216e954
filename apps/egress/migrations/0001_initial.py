import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("runs", "0002_boundary"),
    ]

    operations = [
        migrations.CreateModel(
            name="CredentialUse",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "credential_id", "run_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("credential_id", models.CharField(max_length=40)),
                ("requests", models.PositiveIntegerField(default=0)),
                ("last_used_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("run", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="runs.run")),
            ],
        ),
        migrations.CreateModel(
            name="Connection",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "verdict",
                    models.CharField(
                        choices=[
                            ("held", "Held"),
                            ("allowed", "Allowed"),
                            ("refused", "Refused"),
                            ("failed", "Failed"),
                        ],
                        default="refused",
                        max_length=20,
                    ),
                ),
                (
                    "cause",
                    models.CharField(
                        choices=[
                            ("policy", "Policy"),
                            ("review", "Review"),
                            ("no_decision", "No decision in time"),
                            ("withdrawn", "No longer allowed"),
                            ("private_address", "Private address"),
                            ("other_name", "Another host's name"),
                            ("credential", "Credential"),
                            ("bad_request", "Malformed request"),
                            ("limit", "Limit"),
                            ("lookup", "Look-up failed"),
                            ("unreachable", "No answer"),
                            ("certificate", "Bad certificate"),
                            ("bad_response", "Bad response"),
                        ],
                        default="policy",
                        max_length=20,
                    ),
                ),
                ("in_setup", models.BooleanField(default=False)),
                ("approval_id", models.CharField(blank=True, max_length=40)),
                ("policy_version", models.PositiveIntegerField(null=True)),
                ("sent_bytes", models.BigIntegerField(default=0)),
                ("received_bytes", models.BigIntegerField(default=0)),
                ("ended_at", models.DateTimeField(null=True)),
                ("sealed_details", models.BinaryField()),
                ("run", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="runs.run")),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("ended_at", None)), fields=["run"], name="open_connections")
                ],
            },
        ),
    ]
