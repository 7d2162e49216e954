import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [("accounts", "0001_initial"), migrations.swappable_dependency(settings.AUTH_USER_MODEL)]

    operations = [
        migrations.CreateModel(
            name="Tombstone",
            fields=[
                ("run_id", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("project_id", models.CharField(max_length=40)),
                ("host_id", models.CharField(blank=True, max_length=40)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("key_destroyed", models.BooleanField(db_index=True, default=False)),
                ("workspace_removed", models.BooleanField(db_index=True, default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("cached_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("reasoning_tokens", models.BigIntegerField(default=0)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("idle", "Idle"),
                            ("stopping", "Stopping"),
                            ("stopped", "Stopped"),
                            ("failed", "Failed"),
                        ],
                        default="idle",
                        max_length=20,
                    ),
                ),
                ("needs_results", models.BooleanField(default=False)),
                ("is_tour", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("active_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("sandbox_mode", models.CharField(max_length=20)),
                ("approval_policy", models.CharField(max_length=20)),
                (
                    "environment_state",
                    models.CharField(
                        choices=[
                            ("none", "None"),
                            ("pending", "Pending"),
                            ("preparing", "Preparing"),
                            ("ready", "Ready"),
                            ("failed", "Failed"),
                        ],
                        max_length=20,
                    ),
                ),
                ("limits_by", models.CharField(blank=True, max_length=20)),
                ("host_id", models.CharField(blank=True, max_length=40)),
                ("active_turn_id", models.CharField(blank=True, max_length=40)),
                ("fence", models.PositiveIntegerField(default=0)),
                ("due_at", models.DateTimeField(null=True)),
                ("has_unread_input", models.BooleanField(default=False)),
                ("last_event", models.PositiveIntegerField(default=0)),
                ("last_step", models.PositiveIntegerField(default=0)),
                ("next_output_index", models.PositiveIntegerField(default=0)),
                ("stored_output_bytes", models.BigIntegerField(default=0)),
                ("sealed_title", models.BinaryField()),
                ("sealed_metadata", models.BinaryField()),
                ("sealed_agent", models.BinaryField()),
                ("sealed_environment", models.BinaryField()),
                ("sealed_repositories", models.BinaryField()),
                ("sealed_protected", models.BinaryField()),
                ("sealed_error", models.BinaryField()),
                ("sealed_stop", models.BinaryField()),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="runs", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Item",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("user", "User"),
                            ("assistant", "Assistant"),
                            ("reasoning", "Reasoning"),
                            ("call", "Call"),
                            ("setup", "Setup"),
                            ("function_result", "Function Result"),
                            ("notice", "Notice"),
                            ("approval_notice", "Approval Notice"),
                            ("turn_end", "Turn End"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("in_progress", "In Progress"),
                            ("completed", "Completed"),
                            ("incomplete", "Incomplete"),
                        ],
                        default="in_progress",
                        max_length=20,
                    ),
                ),
                ("position", models.PositiveIntegerField()),
                ("output_index", models.PositiveIntegerField(null=True)),
                ("step", models.PositiveIntegerField(null=True)),
                ("sealed_content", models.BinaryField()),
                ("run", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="runs.run")),
            ],
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run_id", "number", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("run.created", "Run Created"),
                            ("run.changed", "Run Changed"),
                            ("run.working", "Run Working"),
                            ("run.needs_results", "Run Needs Results"),
                            ("run.idle", "Run Idle"),
                            ("run.halted", "Run Halted"),
                            ("environment.ready", "Environment Ready"),
                            ("environment.failed", "Environment Failed"),
                            ("turn.created", "Turn Created"),
                            ("turn.started", "Turn Started"),
                            ("turn.ended", "Turn Ended"),
                            ("item.added", "Item Added"),
                            ("item.changed", "Item Changed"),
                            ("item.done", "Item Done"),
                            ("text", "Text"),
                            ("output", "Output"),
                            ("late_output", "Late Output"),
                        ],
                        max_length=24,
                    ),
                ),
                ("turn_id", models.CharField(blank=True, max_length=40)),
                ("item_id", models.CharField(blank=True, max_length=40)),
                ("sealed_data", models.BinaryField()),
                ("run", models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, to="runs.run")),
            ],
        ),
        migrations.CreateModel(
            name="Submission",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run_id", "key_digest", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("key_digest", models.CharField(max_length=64)),
                ("body_digest", models.CharField(max_length=64)),
                ("run", models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, to="runs.run")),
            ],
        ),
        migrations.CreateModel(
            name="ToolCall",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("denied", "Denied"),
                            ("cancelled", "Cancelled"),
                            ("interrupted", "Interrupted"),
                        ],
                        default="queued",
                        max_length=20,
                    ),
                ),
                ("is_answered", models.BooleanField(default=False)),
                ("approval_id", models.CharField(blank=True, max_length=40)),
                ("started_at", models.DateTimeField(null=True)),
                ("duration_ms", models.PositiveIntegerField(null=True)),
                ("exit_code", models.IntegerField(null=True)),
                ("output_bytes", models.BigIntegerField(default=0)),
                ("head_bytes", models.BigIntegerField(default=0)),
                ("sealed_invocation", models.BinaryField()),
                ("sealed_action", models.BinaryField()),
                ("sealed_result", models.BinaryField()),
                ("sealed_note", models.BinaryField()),
                ("sealed_tail", models.BinaryField()),
                (
                    "item",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="call", to="runs.item"
                    ),
                ),
                ("run", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="runs.run")),
            ],
            options={"abstract": False},
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("cached_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("reasoning_tokens", models.BigIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                        max_length=20,
                    ),
                ),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("error_code", models.CharField(blank=True, max_length=40)),
                ("sealed_error", models.BinaryField()),
                ("run", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="runs.run")),
            ],
            options={"abstract": False},
        ),
        migrations.AddField(
            model_name="item",
            name="turn",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="items", to="runs.turn"),
        ),
        migrations.CreateModel(
            name="Artifact",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("size", models.BigIntegerField()),
                ("version", models.CharField(max_length=64)),
                ("is_deleted", models.BooleanField(default=False)),
                ("sealed_path", models.BinaryField()),
                ("run", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="runs.run")),
                (
                    "turn",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="artifacts", to="runs.turn"
                    ),
                ),
            ],
            options={"abstract": False},
        ),
        migrations.AddIndex(
            model_name="run", index=models.Index(fields=["project", "id"], name="runs_run_project_3e3d13_idx")
        ),
        migrations.AddIndex(
            model_name="run", index=models.Index(fields=["state", "host_id"], name="runs_run_state_9444fd_idx")
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("kind__in", ["output", "late_output"])),
                fields=["item_id", "number"],
                name="event_output",
            ),
        ),
        migrations.AddConstraint(
            model_name="item",
            constraint=models.UniqueConstraint(fields=("run", "position"), name="one_item_per_position"),
        ),
    ]
