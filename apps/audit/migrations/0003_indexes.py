import django.db.models.functions.text
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0002_compliance"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="entry",
            index=models.Index(fields=["action"], name="entries_by_action", opclasses=["varchar_pattern_ops"]),
        ),
        migrations.AddIndex(
            model_name="entry",
            index=models.Index(django.db.models.functions.text.Upper("actor_name"), name="entries_by_actor"),
        ),
        migrations.AddIndex(
            model_name="entry",
            index=models.Index(
                condition=models.Q(("action", "grant.used")), fields=["subject_id", "id"], name="uses_of_grants"
            ),
        ),
    ]
