from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0014_ever_had_processes"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="context_tokens",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="context_used_tokens",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="model_memory",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="run",
            name="plan_call_id",
            field=models.CharField(blank=True, max_length=40),
        ),
    ]
