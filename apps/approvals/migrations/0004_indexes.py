from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0003_other_harnesses"),
        ("runs", "0007_backends"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="approval",
            name="approvals_a_status_5e60dd_idx",
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["status", "id"], name="approvals_a_status_81e63a_idx"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["kind"], name="approvals_a_kind_ba53a2_idx"),
        ),
    ]
