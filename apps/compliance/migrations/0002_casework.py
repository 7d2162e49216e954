import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("compliance", "0001_compliance"),
    ]

    operations = [
        migrations.AddField(
            model_name="deletionrequest",
            name="sealed_receipt",
            field=models.BinaryField(default=b""),
        ),
        migrations.AddField(
            model_name="hit",
            name="cause",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="hit",
            name="fingerprint",
            field=models.CharField(blank=True, db_index=True, max_length=40),
        ),
        migrations.AddField(
            model_name="hit",
            name="holder_id",
            field=models.CharField(db_collation="C", db_index=True, default="", max_length=40),
        ),
        migrations.AddField(
            model_name="hit",
            name="match",
            field=models.CharField(default="exact", max_length=20),
        ),
        migrations.AddField(
            model_name="trace",
            name="current_id",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="trace",
            name="current_share",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="trace",
            name="passed_over",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="trace",
            name="passed_over_digest",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="trace",
            name="searched_others",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="trace",
            name="total_others",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="trace",
            name="value_digests",
            field=models.JSONField(default=list),
        ),
        migrations.CreateModel(
            name="Clearing",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("actor_name", models.CharField(max_length=150)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("counts", models.JSONField(default=dict)),
                ("sealed_note", models.BinaryField()),
                (
                    "request",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="clearings",
                        to="compliance.deletionrequest",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="hit",
            name="clearing",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="compliance.clearing"
            ),
        ),
        migrations.CreateModel(
            name="GapTally",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("holder_id", models.CharField(max_length=40)),
                ("count", models.PositiveIntegerField()),
                (
                    "trace",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tallies", to="compliance.trace"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
    ]
