from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("notifications", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="channel",
            name="hears_alerts",
            field=models.BooleanField(default=True),
        ),
        migrations.AddField(
            model_name="channel",
            name="hears_requests",
            field=models.BooleanField(default=True),
        ),
        migrations.AlterField(
            model_name="notice",
            name="topic",
            field=models.CharField(
                choices=[("request", "Request"), ("reminder", "Reminder"), ("alert", "Alert"), ("test", "Test")],
                max_length=20,
            ),
        ),
    ]
