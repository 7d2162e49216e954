from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("budgets", "0002_project_settings"),
    ]

    operations = [
        migrations.AddField(
            model_name="modelprice",
            name="cache_write",
            field=models.DecimalField(decimal_places=4, max_digits=12, null=True),
        ),
    ]
