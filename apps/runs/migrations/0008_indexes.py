import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("runs", "0007_backends"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="run",
            name="runs_run_host_id_d2aaed_idx",
        ),
        migrations.AlterField(
            model_name="run",
            name="owner",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="runs",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["owner", "id"], name="runs_run_owner_i_459906_idx"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["project", "used_at"], name="runs_run_project_d790cb_idx"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["environment_state", "host_id"], name="runs_run_environ_c1ceb1_idx"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("is_tour", True)), fields=["owner"], name="tours"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("saved_agent_id", ""), _negated=True),
                fields=["saved_agent_id"],
                name="saved_agents_runs",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("state", "stopped")), fields=["state_since"], name="stopped_runs"),
        ),
    ]
