import openai
import pytest

from apps.audit.log import SYSTEM
from apps.compliance.worksheet import DUTIES
from apps.llm.endpoints import Endpoint, connect_endpoint
from apps.runs.models import Run
from apps.worker.review.auto_review import ask_for_opinion
from tests.support.model_server import escalate, say


def declare(cast, model, **terms):
    connect_endpoint(project=cast.project, endpoint=Endpoint(model.url, "responses", "key", **terms), actor=SYSTEM)


@pytest.mark.parametrize(
    ("required", "declared", "words"),
    [
        ({"regions": "EU"}, {"region": "us"}, "must stay in eu, and the model endpoint .* is in 'us'"),
        ({"regions": "eu"}, {}, "declares no region"),
        ({"regions": "us"}, {"region": "us"}, "this Sandgate .* is in 'eu'"),
        ({"zero_retention": True}, {"retention_days": 30}, "requires zero retention.*30 days"),
        ({"zero_retention": True}, {}, "not declared"),
    ],
)
def test_a_run_that_would_break_it_is_refused_before_anything_leaves(cast, model, required, declared, words):
    cast.set("residency", **required)
    declare(cast, model, **declared)
    script = model.script(say("Hello"))
    with pytest.raises(openai.PermissionDeniedError, match=words):
        cast.owner.start("Hi", script)
    assert script.requests == []
    assert not Run.objects.filter(project=cast.project).exists()
    assert "Runs are refused now" in cast.officer.web.get(f"/projects/{cast.project}/data/").text


def test_a_run_that_keeps_to_it_works_until_the_endpoint_changes_under_it(cast, model):
    cast.set("residency", regions="uk, eu", zero_retention=True)
    reviewer = model.script(say("{}"))
    cast.set_policy(auto_review="advise", auto_review_model=reviewer.name)
    declare(cast, model, region="EU", retention_days=0)
    script = model.script(escalate("true", "To test"), say("Done"))
    handle = cast.owner.start("Hi", script)
    approval = handle.pending()
    declare(cast, model, region="us", retention_days=0)
    cast.reviewer.decide(approval)
    assert "is in 'us'" in handle.wait().turn.error.message
    assert len(script.requests) == 1

    run = Run.objects.get(id=handle.id)
    assert "was not sent" in ask_for_opinion(run.approval_set.get(), reviewer.name).opinion.rationale
    assert reviewer.requests == []
    assert [each["region"] for each in run.model_recipients] == ["EU"]


def test_the_worksheet_flags_a_missing_owner_a_missing_role_and_one_person_owning_all(cast):
    path = f"/projects/{cast.project}/owners/"

    def save(**owners):
        assert cast.officer.web.post(path, data=dict.fromkeys(DUTIES, cast.admin.name) | owners).status_code == 302
        return cast.officer.web.get(path).text

    cast.set_policy(approvals_required=2)
    assert "owns every row" in save()
    assert "Nobody owns: tools." in save(tools="")
    assert "lacks the role reviewer" in save(approvals=cast.operator.name)
    page = save(approvals=cast.reviewer.name)
    assert "Every row has an owner" in page
    assert "Approvals needed: 2" in page
    assert ">policy.saved</a>" in page
