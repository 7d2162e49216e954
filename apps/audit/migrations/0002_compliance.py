import django.utils.timezone
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("size", models.BigIntegerField(primary_key=True, serialize=False)),
                ("note", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Leaf",
            fields=[
                ("index", models.BigIntegerField(primary_key=True, serialize=False)),
                ("entry_id", models.CharField(db_collation="C", max_length=40, unique=True)),
                ("hashes", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Unsequenced",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("entry_id", models.CharField(db_collation="C", max_length=40)),
            ],
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="entry",
            trigger=pgtrigger.compiler.Trigger(
                name="queue_for_the_tree",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO audit_unsequenced (entry_id) VALUES (NEW.id); RETURN NULL;",
                    hash="84a81bf34c903248d025d3458524ef3e815b706b",
                    operation="INSERT",
                    pgid="pgtrigger_queue_for_the_tree_40654",
                    table="audit_entry",
                    when="AFTER",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="checkpoint",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit log is append-only';",
                    hash="094c513235241fe079041d41727b286dea0334fc",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_92e06",
                    table="audit_checkpoint",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="leaf",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit log is append-only';",
                    hash="d34e6b65ab7bc84e4ef11764d9872fcf1a4eeace",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_cb682",
                    table="audit_leaf",
                    when="BEFORE",
                ),
            ),
        ),
        # The entries from before there was a tree
        migrations.RunSQL("INSERT INTO audit_unsequenced (entry_id) SELECT id FROM audit_entry ORDER BY id", ""),
    ]
