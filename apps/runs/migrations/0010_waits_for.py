"""One column says what a waiting run waits for, in place of two flags."""

from django.db import migrations, models

FROM_FLAGS = """
UPDATE runs_run SET waits_for = CASE
    WHEN awaits_executor THEN 'executor'
    WHEN needs_results THEN 'results'
    WHEN EXISTS (SELECT FROM runs_toolcall WHERE run_id = runs_run.id AND status = 'waiting') THEN 'reviewer'
    ELSE 'next_call' END
WHERE state = 'waiting';
SET CONSTRAINTS ALL IMMEDIATE
"""
TO_FLAGS = """
UPDATE runs_run SET needs_results = true, awaits_executor = (waits_for = 'executor')
WHERE waits_for IN ('results', 'executor');
SET CONSTRAINTS ALL IMMEDIATE
"""


class Migration(migrations.Migration):
    dependencies = [("runs", "0009_live_state")]

    operations = [
        migrations.AddField(
            model_name="run",
            name="waits_for",
            field=models.CharField(
                blank=True,
                choices=[
                    ("reviewer", "Reviewer"),
                    ("results", "Results"),
                    ("executor", "Executor"),
                    ("next_call", "Next Call"),
                ],
                max_length=20,
            ),
        ),
        migrations.RunSQL(FROM_FLAGS, TO_FLAGS),
        migrations.RemoveField(model_name="run", name="needs_results"),
        migrations.RemoveField(model_name="run", name="awaits_executor"),
    ]
