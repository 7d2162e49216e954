import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=40, primary_key=True, serialize=False)),
                ("version", models.PositiveSmallIntegerField(default=1)),
                ("time", models.DateTimeField()),
                ("action", models.CharField(max_length=60)),
                ("actor_id", models.CharField(max_length=40)),
                ("actor_name", models.CharField(max_length=150)),
                ("project_id", models.CharField(blank=True, max_length=40)),
                ("run_id", models.CharField(blank=True, max_length=40)),
                ("subject_id", models.CharField(blank=True, max_length=40)),
                ("exception", models.CharField(blank=True, max_length=40)),
                ("commitment", models.CharField(max_length=64)),
                ("sealed_salted_details", models.BinaryField()),
            ],
            options={
                "indexes": [
                    models.Index(fields=["project_id", "id"], name="audit_entry_project_93c2c8_idx"),
                    models.Index(fields=["run_id", "id"], name="audit_entry_run_id_64cb78_idx"),
                ]
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="entry",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit log is append-only';",
                    hash="9e7a2d98e9991873a2fd30676d7ff4e8e23d4085",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_a6b88",
                    table="audit_entry",
                    when="BEFORE",
                ),
            ),
        ),
    ]
