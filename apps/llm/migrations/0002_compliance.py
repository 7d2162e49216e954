from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("llm", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="projectendpoint",
            name="region",
            field=models.CharField(blank=True, max_length=50),
        ),
        migrations.AddField(
            model_name="projectendpoint",
            name="retention_days",
            field=models.PositiveIntegerField(null=True),
        ),
    ]
