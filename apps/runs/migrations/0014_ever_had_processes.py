from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0013_viewed_at"),
    ]

    operations = [
        # Nothing shows that an older run had none.
        migrations.AddField(
            model_name="run",
            name="ever_had_processes",
            field=models.BooleanField(default=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="ever_had_processes",
            field=models.BooleanField(default=False),
        ),
    ]
