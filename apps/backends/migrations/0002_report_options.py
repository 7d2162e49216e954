from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("backends", "0001_backends"),
    ]

    operations = [
        migrations.AddField(
            model_name="report",
            name="options",
            field=models.JSONField(null=True),
        ),
    ]
