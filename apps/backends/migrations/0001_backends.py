import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("runs", "0007_backends"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Executor",
            fields=[
                ("run_id", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("credential_hash", models.CharField(blank=True, max_length=64)),
                ("connection", models.PositiveIntegerField(default=0)),
                ("seen_at", models.DateTimeField(null=True)),
                ("workspace_id", models.CharField(blank=True, max_length=64)),
                ("has_project_folder", models.BooleanField(default=False)),
                ("may_have_processes", models.BooleanField(default=False)),
                ("has_erased", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="RemoteCopy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("run_id", models.CharField(db_index=True, max_length=40)),
                ("host_id", models.CharField(max_length=40)),
                ("backend", models.CharField(max_length=30)),
                ("options", models.JSONField()),
                ("reference", models.CharField(max_length=200)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("live", "Live"),
                            ("doomed", "Doomed"),
                            ("deleted", "Deleted"),
                            ("unconfirmed", "Unconfirmed"),
                        ],
                        db_index=True,
                        default="live",
                        max_length=20,
                    ),
                ),
                ("is_quiet", models.BooleanField(default=True)),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("problem", models.CharField(blank=True, max_length=500)),
            ],
        ),
        migrations.CreateModel(
            name="Comparison",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Contestant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task_turn_id", models.CharField(max_length=40)),
                ("check_turn_id", models.CharField(blank=True, max_length=40)),
                ("outcome", models.CharField(blank=True, db_index=True, max_length=20)),
                (
                    "comparison",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="contestants",
                        to="backends.comparison",
                    ),
                ),
                (
                    "run",
                    models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="runs.run"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Report",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("backend", models.CharField(max_length=30)),
                ("requested_by", models.CharField(max_length=150)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("finished_at", models.DateTimeField(null=True)),
                ("checks", models.JSONField(default=list)),
                ("isolation", models.CharField(blank=True, max_length=200)),
                ("start_ms", models.PositiveIntegerField(null=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="ProjectBackend",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=30)),
                ("is_on", models.BooleanField(default=False)),
                ("is_default", models.BooleanField(default=False)),
                ("options", models.JSONField(default=dict)),
                ("region", models.CharField(blank=True, max_length=50)),
                ("hourly_dollars", models.DecimalField(decimal_places=6, max_digits=12, null=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("project", "name"), name="one_row_for_a_backend")],
            },
        ),
        migrations.CreateModel(
            name="Waiver",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("backend", models.CharField(max_length=30)),
                (
                    "control",
                    models.CharField(
                        choices=[
                            ("isolation", "Isolation"),
                            ("network_control", "Network control"),
                            ("credential_proxy", "Credential proxy"),
                            ("protected_paths", "Protected paths"),
                            ("persistence", "Persistence"),
                            ("rehearsal", "Rehearsal"),
                            ("ports", "Ports"),
                            ("proof_of_deletion", "Proof of deletion"),
                        ],
                        max_length=30,
                    ),
                ),
                ("reason", models.CharField(max_length=500)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "admin",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("project", "backend", "control"), name="one_waiver_each")
                ],
            },
        ),
    ]
