from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("backups", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="keybackup",
            name="is_written",
            field=models.BooleanField(default=True),
        ),
    ]
