from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("execution", "0003_compliance"),
    ]

    operations = [
        migrations.AddField(
            model_name="host",
            name="offers",
            field=models.JSONField(default=dict),
        ),
    ]
