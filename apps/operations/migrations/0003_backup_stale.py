from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("operations", "0002_disk_full")]

    operations = [
        migrations.AlterField(
            model_name="alert",
            name="cause",
            field=models.CharField(
                choices=[
                    ("worker_lost", "Worker lost"),
                    ("no_worker", "No worker"),
                    ("model_silent", "Model not answering"),
                    ("command_silent", "Silent command"),
                    ("repeating", "Repeating itself"),
                    ("approval_overdue", "Approval overdue"),
                    ("result_overdue", "Function result overdue"),
                    ("stop_unconfirmed", "Stop unconfirmed"),
                    ("budget", "Budget reached"),
                    ("turn_failed", "Turn failed"),
                    ("low_disk", "Low disk"),
                    ("disk_full", "Disk full"),
                    ("backup_stale", "Backup stale"),
                ],
                max_length=20,
            ),
        ),
    ]
