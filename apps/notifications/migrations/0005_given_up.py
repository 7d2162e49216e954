from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("notifications", "0004_other_harnesses"),
    ]

    operations = [
        migrations.AddField(
            model_name="channel",
            name="given_up",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="webhook",
            name="given_up",
            field=models.PositiveIntegerField(default=0),
        ),
    ]
