"""Whatever can hold a run's content or people's words is registered, and so is searched and erased."""

from fnmatch import fnmatch

from django.apps import apps
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.compliance.holders.records import RecordText
from apps.compliance.holders.registry import OUTSIDE_RUNS
from apps.compliance.models import Hit, Trace
from apps.compliance.stores.registry import STORES
from apps.egress.models import Connection, Details
from apps.runs.models import RunPart
from tests.compliance.fields import NOT_SEARCHED, SEARCHED_WITH_ANOTHER
from tests.support.model_server import run, say

# Postgres's files hold only what the models do, sealed. Nothing in tmp has a name.
FOLDERS_WITHOUT_CONTENT = ["guest", "logs", "postgres", "programs", "sockets", "state", "tmp", "runs"]


def can_hold_text(field):
    is_id = field.name == "id" or field.name.endswith(("_id", "_ids"))
    kinds = (models.CharField, models.TextField, models.JSONField, models.BinaryField, ArrayField)
    return isinstance(field, kinds) and not field.choices and not is_id


def test_every_field_that_can_hold_text_is_searched_or_has_a_reason_not_to_be():
    in_stores = {model for store in STORES for model in store.models} - {Hit, Trace}
    in_records = {
        (kind.record.model, column) for kind in OUTSIDE_RUNS if isinstance(kind, RecordText) for column in kind.columns
    }
    unsearched = set()
    for model in apps.get_models():
        for field in filter(can_hold_text, model._meta.concrete_fields):
            # A store searches only what is sealed, so a plain field of a run's row needs a reason too.
            is_in_a_store = model in in_stores and field.name.startswith("sealed_")
            if not is_in_a_store and (model, field.name) not in in_records:
                unsearched.add(f"{model._meta.label}.{field.name}")
    assert unsearched == NOT_SEARCHED | SEARCHED_WITH_ANOTHER


def test_every_model_that_belongs_to_a_run_is_in_a_store_that_erases_it():
    of_runs = {model for model in apps.get_models() if issubclass(model, RunPart)}
    assert of_runs <= {model for store in STORES if store.is_erased for model in store.models}


def test_every_folder_is_in_a_store_or_holds_no_content(cast, server):
    handle = cast.owner.start("echo a > outputs/a\n!touch b", files={"c": "d"}, setup=["true"])
    handle.rehearsed()
    paths = [*server.data.iterdir(), *server.workspace(handle.id).parent.iterdir()]
    known = [*FOLDERS_WITHOUT_CONTENT, *(pattern for store in STORES for pattern in store.folders)]
    for path in paths:
        relative = str(path.relative_to(server.data))
        assert any(fnmatch(relative, pattern) for pattern in known), relative
    assert [path for path in (server.data / "runs").iterdir() if not path.name.startswith(("run_", "aside_"))] == []
    assert [path for path in (server.data / "tmp").rglob("*") if path.is_file() and path.stat().st_size] == []


def test_the_map_describes_each_copy(cast, model):
    cast.set("owners", outputs_and_retention=cast.officer.name)
    cast.set("retention", days=30)
    desk = {"name": "Help desk", "owner": "Support", "advice": "Delete the ticket.", "region": "eu"}
    assert cast.officer.post(f"/projects/{cast.project}/stores", **desk).status_code == 200
    handle = cast.owner.finish("Go", model.script(run("head -c 5000 /dev/urandom > outputs/a"), say("Done")))
    cast.operator.http.get(f"/api/v1/runs/{handle.id}/files/content?path=outputs/a")
    found = {each["store"]: each["copies"] for each in cast.officer.get(f"/runs/{handle.id}/data-map")["data"]}
    [artifact] = found["artifacts"]
    [provider] = found["model_provider"]
    [download] = found["exports"]
    [own] = found["project_stores"]
    assert 5000 < artifact["size"] < 5500
    assert not artifact["advice"]
    assert found["forks"] == []
    assert (artifact["owner"], artifact["retention"]) == (cast.officer.name, "30 days after its last use")
    assert model.url.split("/")[2] in provider["label"]
    assert provider["advice"]
    assert download["owner"] == cast.operator.name
    assert (own["owner"], own["region"]) == ("Support", "eu")
    described = ("categories", "readers", "region", "retention", "owner")
    assert all(copy[name] for copies in found.values() for copy in copies for name in described)


def test_a_host_is_on_the_data_map_however_many_larger_downloads_there_were(cast):
    handle = cast.owner.start(None)
    connections = []
    for host, sent_bytes in [*[("registry.test", 900)] * 600, ("crm.test", 40)]:
        connection = Connection(run_id=handle.id, verdict="allowed", sent_bytes=sent_bytes, ended_at=timezone.now())
        connection.details = Details(host=host, is_registry=host == "registry.test")
        connections.append(connection)
    Connection.objects.bulk_create(connections)
    found = {each["store"]: each["copies"] for each in cast.officer.get(f"/runs/{handle.id}/data-map")["data"]}
    assert [copy["detail"] for copy in found.get("contacted_hosts", [])] == ["crm.test"]
