import django.contrib.postgres.fields
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("approvals", "0001_initial"),
        ("runs", "0003_desk"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="approval",
            name="examination_due",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="approval",
            name="grant_id",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="approval",
            name="notices_queued",
            field=models.PositiveSmallIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="approval",
            name="rehearsal_state",
            field=models.CharField(
                choices=[
                    ("none", "None"),
                    ("off", "Off"),
                    ("pending", "Pending"),
                    ("ready", "Ready"),
                    ("unavailable", "Unavailable"),
                    ("skipped", "Skipped"),
                ],
                default="none",
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="approval",
            name="replaces_id",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="approval",
            name="sealed_opinion",
            field=models.BinaryField(default=b""),
        ),
        migrations.AddField(
            model_name="approval",
            name="sealed_risks",
            field=models.BinaryField(default=b""),
        ),
        migrations.AddField(
            model_name="decision",
            name="ends_turn",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="decision",
            name="grant_seconds",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="decision",
            name="is_question",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="decision",
            name="scope",
            field=models.CharField(
                choices=[("once", "Once"), ("run", "Run"), ("project", "Project")], default="once", max_length=20
            ),
        ),
        migrations.AddField(
            model_name="decision",
            name="sealed_prefix",
            field=models.BinaryField(default=b""),
        ),
        migrations.CreateModel(
            name="Evidence",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("sealed_files", models.BinaryField()),
                ("sealed_rehearsal", models.BinaryField()),
                (
                    "approval",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="evidence", to="approvals.approval"
                    ),
                ),
                ("run", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="runs.run")),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Grant",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "scope",
                    models.CharField(choices=[("once", "Once"), ("run", "Run"), ("project", "Project")], max_length=20),
                ),
                ("run_id", models.CharField(db_index=True, max_length=40)),
                ("approval_id", models.CharField(max_length=40)),
                (
                    "approver_ids",
                    django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=40), size=None),
                ),
                ("expires_at", models.DateTimeField()),
                ("revoked_at", models.DateTimeField(null=True)),
                ("revoked_by", models.CharField(blank=True, max_length=150)),
                ("use_count", models.PositiveIntegerField(default=0)),
                ("sealed_cover", models.BinaryField()),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="grants", to="accounts.project"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
    ]
