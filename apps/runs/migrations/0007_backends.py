from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0006_other_harnesses"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="awaits_executor",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="backend",
            field=models.CharField(default="bubblewrap", max_length=30),
        ),
        migrations.AddField(
            model_name="run",
            name="backend_options",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="run",
            name="isolation",
            field=models.CharField(blank=True, max_length=200),
        ),
        migrations.AddField(
            model_name="run",
            name="link_state",
            field=models.CharField(
                blank=True,
                choices=[("pending", "Pending"), ("connected", "Connected"), ("disconnected", "Disconnected")],
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="waivers",
            field=models.JSONField(default=list),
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
                    ("environment.disconnected", "Environment Disconnected"),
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
                    ("call.handed_over", "Call Handed Over"),
                    ("text", "Text"),
                    ("output", "Output"),
                    ("late_output", "Late Output"),
                ],
                max_length=24,
            ),
        ),
    ]
