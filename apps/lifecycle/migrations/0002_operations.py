from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("execution", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Leftover",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "host_id", "run_id", "placement", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("host_id", models.CharField(max_length=40)),
                ("run_id", models.CharField(db_index=True, max_length=40)),
                ("placement", models.PositiveIntegerField()),
            ],
        ),
        migrations.AddField(
            model_name="host",
            name="busy_slots",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="host",
            name="free_bytes",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="host",
            name="has_exited",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="host",
            name="is_closing",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="host",
            name="is_draining",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="host",
            name="is_low_on_disk",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="host",
            name="name",
            field=models.CharField(blank=True, max_length=100),
        ),
        migrations.AddField(
            model_name="host",
            name="sandboxes",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="host",
            name="slots",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="host",
            name="version",
            field=models.CharField(blank=True, max_length=40),
        ),
    ]
