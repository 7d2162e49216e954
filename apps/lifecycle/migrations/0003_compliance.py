from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("execution", "0002_operations"),
    ]

    operations = [
        migrations.AddField(
            model_name="host",
            name="region",
            field=models.CharField(blank=True, max_length=50),
        ),
    ]
