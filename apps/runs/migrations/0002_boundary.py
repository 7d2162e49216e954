import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="artifact",
            name="approval_id",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="artifact",
            name="is_patch",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="first_policy_version",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="has_direct_folder",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="policy_version",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="sealed_hidden",
            field=models.BinaryField(default=b""),
        ),
        migrations.AddField(
            model_name="run",
            name="vault_ids",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=40), default=list, size=None
            ),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="policy_version",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="artifact",
            name="turn",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="artifacts", to="runs.turn"
            ),
        ),
        migrations.AlterField(
            model_name="item",
            name="kind",
            field=models.CharField(
                choices=[
                    ("user", "User"),
                    ("assistant", "Assistant"),
                    ("reasoning", "Reasoning"),
                    ("call", "Call"),
                    ("setup", "Setup"),
                    ("function_result", "Function Result"),
                    ("notice", "Notice"),
                    ("approval_notice", "Approval Notice"),
                    ("turn_end", "Turn End"),
                    ("request", "Request"),
                    ("aside", "Aside"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="item",
            name="turn",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="items", to="runs.turn"
            ),
        ),
    ]
