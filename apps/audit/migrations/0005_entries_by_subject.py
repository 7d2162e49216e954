from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0004_database_identity"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="entry",
            index=models.Index(fields=["subject_id", "action"], name="entries_by_subject"),
        ),
    ]
