"""A project's one endpoint goes on getting every name, and the models that the project is known to use are listed."""

from typing import Any

from django.db import migrations

from apps.core.ids import new_id


def list_models(apps: Any, schema_editor: Any) -> None:
    listed_models = apps.get_model("llm", "ListedModel").objects
    endpoints = apps.get_model("llm", "ProjectEndpoint").objects
    prices = apps.get_model("budgets", "ModelPrice").objects
    tested_documents = apps.get_model("project_settings", "ProjectDocument").objects.filter(name="tested_model")

    def add(project_id: str, endpoint: Any, name: str) -> None:
        if name and name != "playbook":
            listed_models.create(id=new_id("model"), project_id=project_id, endpoint=endpoint, name=name)

    endpoints.update(takes_other_models=True)
    for endpoint in endpoints.all():
        priced = prices.filter(project_id=endpoint.project_id).exclude(model=endpoint.default_model)
        for name in [*priced.values_list("model", flat=True), endpoint.default_model]:  # the last one is suggested
            add(endpoint.project_id, endpoint, name)
    for document in tested_documents.exclude(project_id__in=endpoints.values("project_id")):
        add(document.project_id, None, document.content.get("model", ""))
    tested_documents.delete()


class Migration(migrations.Migration):
    dependencies = [
        ("llm", "0003_several_endpoints"),
        ("budgets", "0003_cache_write"),
        ("project_settings", "0001_initial"),
    ]

    operations = [migrations.RunPython(list_models)]
