from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("backups", "0002_compliance"),
    ]

    operations = [
        migrations.AddField(
            model_name="keybackup",
            name="is_left_alone",
            field=models.BooleanField(default=False),
        ),
    ]
