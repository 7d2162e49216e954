import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="DailyUsage",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "project_id", "day", "run_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("day", models.DateField()),
                ("run_id", models.CharField(blank=True, db_index=True, max_length=40)),
                ("input_tokens", models.BigIntegerField(db_default=0)),
                ("output_tokens", models.BigIntegerField(db_default=0)),
                ("unpriced_tokens", models.BigIntegerField(db_default=0)),
                ("model_micros", models.BigIntegerField(db_default=0)),
                ("retries", models.BigIntegerField(db_default=0)),
                ("retry_micros", models.BigIntegerField(db_default=0)),
                ("sandbox_ms", models.BigIntegerField(db_default=0)),
                ("stored_bytes", models.BigIntegerField(db_default=0)),
                ("traffic_bytes", models.BigIntegerField(db_default=0)),
                ("handlings", models.BigIntegerField(db_default=0)),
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
        ),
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
        ),
        migrations.CreateModel(
            name="ModelPrice",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("model", models.CharField(max_length=200)),
                ("input", models.DecimalField(decimal_places=4, max_digits=12)),
                ("cached_input", models.DecimalField(decimal_places=4, max_digits=12)),
                ("output", models.DecimalField(decimal_places=4, max_digits=12)),
                ("context_tokens", models.PositiveIntegerField(null=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="prices", to="accounts.project"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("project", "model"), name="one_price_for_a_model")],
            },
        ),
    ]
