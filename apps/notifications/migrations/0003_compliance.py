from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("notifications", "0002_operations"),
    ]

    operations = [
        migrations.AddField(
            model_name="channel",
            name="checkpoint_due_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="channel",
            name="checkpoint_size",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="notice",
            name="topic",
            field=models.CharField(
                choices=[
                    ("request", "Request"),
                    ("reminder", "Reminder"),
                    ("alert", "Alert"),
                    ("checkpoint", "Checkpoint"),
                    ("test", "Test"),
                ],
                max_length=20,
            ),
        ),
    ]
