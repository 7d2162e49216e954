from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("egress", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="connection",
            name="grant_id",
            field=models.CharField(blank=True, max_length=40),
        ),
    ]
