from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0002_boundary"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="auto_review",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="grant_id",
            field=models.CharField(blank=True, max_length=40),
        ),
    ]
