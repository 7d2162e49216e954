from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("llm", "0004_list_models")]

    operations = [migrations.RemoveField(model_name="projectendpoint", name="default_model")]
