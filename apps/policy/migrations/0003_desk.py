import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("policy", "0002_boundary"),
    ]

    operations = [
        migrations.AddField(
            model_name="policyversion",
            name="seconded_by",
            field=models.CharField(blank=True, max_length=150),
        ),
        migrations.CreateModel(
            name="Proposal",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("based_on", models.PositiveIntegerField()),
                ("document", models.JSONField()),
                ("author_id", models.CharField(max_length=40)),
                ("author", models.CharField(max_length=150)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("denied", "Denied"),
                            ("stale", "Stale"),
                        ],
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("decided_by", models.CharField(blank=True, max_length=150)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="proposals", to="accounts.project"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
    ]
