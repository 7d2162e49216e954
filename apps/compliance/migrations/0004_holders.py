import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("compliance", "0003_fill_casework"),
        ("runs", "0012_may_load_skills"),
    ]

    operations = [
        migrations.AddField(
            model_name="erasure",
            name="other_ids",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=80), default=list, size=None
            ),
        ),
        migrations.AddField(
            model_name="hit",
            name="saved_agent",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="runs.savedagent"
            ),
        ),
        migrations.AlterField(
            model_name="gaptally",
            name="holder_id",
            field=models.CharField(max_length=80),
        ),
        migrations.AlterField(
            model_name="hit",
            name="holder_id",
            field=models.CharField(db_collation="C", db_index=True, default="", max_length=80),
        ),
        migrations.AlterField(
            model_name="trace",
            name="current_id",
            field=models.CharField(blank=True, max_length=80),
        ),
    ]
