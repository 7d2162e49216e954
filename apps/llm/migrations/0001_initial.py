import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [("accounts", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="ProjectEndpoint",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("base_url", models.CharField(max_length=500)),
                (
                    "api",
                    models.CharField(choices=[("responses", "Responses"), ("chat", "Chat Completions")], max_length=20),
                ),
                ("default_model", models.CharField(max_length=200)),
                ("sealed_api_key", models.BinaryField()),
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="endpoint", to="accounts.project"
                    ),
                ),
            ],
            options={"abstract": False},
        )
    ]
