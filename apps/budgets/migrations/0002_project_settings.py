"""The app `project_settings` takes over this model, with its table."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("budgets", "0001_operations")]

    operations = [migrations.SeparateDatabaseAndState(state_operations=[migrations.DeleteModel("ProjectDocument")])]
