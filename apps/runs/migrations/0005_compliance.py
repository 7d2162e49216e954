from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0004_operations"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="is_erased",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="is_held",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="model_recipients",
            field=models.JSONField(default=list),
        ),
    ]
