from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="BlobChunk",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "blob_id", "index", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("blob_id", models.CharField(max_length=40)),
                ("index", models.PositiveIntegerField()),
                ("key_id", models.CharField(db_index=True, max_length=40)),
                ("is_last", models.BooleanField()),
                ("sealed_data", models.BinaryField()),
            ],
        )
    ]
