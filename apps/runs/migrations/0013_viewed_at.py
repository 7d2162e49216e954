from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0012_may_load_skills"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="viewed_at",
            field=models.DateTimeField(null=True),
        ),
    ]
