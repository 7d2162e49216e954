import django.contrib.postgres.fields
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("runs", "0003_desk"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Halt",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("actor_id", models.CharField(max_length=40)),
                ("actor_name", models.CharField(max_length=150)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("sealed_reason", models.BinaryField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Snapshot",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("position", models.PositiveIntegerField()),
                (
                    "occasion",
                    models.CharField(
                        choices=[
                            ("setup", "After setup"),
                            ("turn", "At the end of a turn"),
                            ("wait", "Before a wait"),
                            ("rest", "While no turn ran"),
                            ("suspension", "Before suspension"),
                            ("fork", "From the run that it is a fork of"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "pack_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=40), default=list, size=None
                    ),
                ),
                ("file_count", models.PositiveIntegerField(default=0)),
                ("size", models.BigIntegerField(default=0)),
                ("added_bytes", models.BigIntegerField(default=0)),
                ("has_files", models.BooleanField(default=True)),
                ("sealed_problem", models.BinaryField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="artifact",
            name="content_version",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="run",
            name="awaited_call_id",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="run",
            name="changes",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="container_size",
            field=models.CharField(default="medium", max_length=20),
        ),
        migrations.AddField(
            model_name="run",
            name="disk_bytes",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="expiry_minutes",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="forked_from",
            field=models.CharField(blank=True, db_index=True, max_length=40),
        ),
        migrations.AddField(
            model_name="run",
            name="had_processes",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="has_unpriced_usage",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="has_unread_note",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="is_expired",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="is_frozen",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="is_pinned",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="is_warm",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="last_calls_digest",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="run",
            name="model_heard_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="persistence",
            field=models.CharField(default="resumable", max_length=20),
        ),
        migrations.AddField(
            model_name="run",
            name="placeholder_epoch",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="placement",
            field=models.PositiveIntegerField(default=1),
        ),
        migrations.AddField(
            model_name="run",
            name="repeats",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="reset_count",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="saved_changes",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="setup_from",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="snapshot_failed",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="spend_limit_cents",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="spent_micros",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="state_since",
            field=models.DateTimeField(default=django.utils.timezone.now),
        ),
        migrations.AddField(
            model_name="run",
            name="trouble",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="run",
            name="turn_seconds",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="turn_steps",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="used_at",
            field=models.DateTimeField(default=django.utils.timezone.now),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="heard_at",
            field=models.DateTimeField(null=True),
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
                    ("text", "Text"),
                    ("output", "Output"),
                    ("late_output", "Late Output"),
                ],
                max_length=24,
            ),
        ),
        migrations.AlterField(
            model_name="item",
            name="kind",
            field=models.CharField(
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
                    ("request", "Request"),
                    ("aside", "Aside"),
                    ("note", "Note"),
                    ("summary", "Summary"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="environment_state",
            field=models.CharField(
                choices=[
                    ("none", "None"),
                    ("pending", "Pending"),
                    ("preparing", "Preparing"),
                    ("ready", "Ready"),
                    ("suspended", "Suspended"),
                    ("expired", "Expired"),
                    ("failed", "Failed"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="state",
            field=models.CharField(
                choices=[
                    ("queued", "Queued"),
                    ("running", "Running"),
                    ("waiting", "Waiting"),
                    ("idle", "Idle"),
                    ("paused", "Paused"),
                    ("stopping", "Stopping"),
                    ("stopped", "Stopped"),
                    ("failed", "Failed"),
                ],
                default="idle",
                max_length=20,
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["host_id", "environment_state"], name="runs_run_host_id_d2aaed_idx"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("trouble", ""), _negated=True), fields=["state_since"], name="troubled_runs"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("expiry_minutes__isnull", False), ("is_expired", False)),
                fields=["used_at"],
                name="expiring_runs",
            ),
        ),
        migrations.AddField(
            model_name="halt",
            name="project",
            field=models.OneToOneField(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
            ),
        ),
        migrations.AddField(
            model_name="snapshot",
            name="run",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="runs.run"),
        ),
        # Their folders have no mark, and no snapshot.
        migrations.RunSQL(
            "UPDATE runs_run SET placement = 0, changes = 1, is_pinned = has_direct_folder WHERE host_id <> ''",
            migrations.RunSQL.noop,
        ),
    ]
