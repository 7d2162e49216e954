import json

import openai
import pytest

from tests.support.installation import eventually

TYPES = ["agent.session.created", "agent.session.idle", "sandgate.approval.requested", "sandgate.approval.denied"]


def requests_to(upstream, path):
    return [each for each in list(upstream.requests) if each.path == path]


def test_signed_events_tell_of_runs_and_approvals_without_their_content(cast, upstream):
    cast.set_policy(network=upstream.network())
    webhooks = cast.admin.sdk.webhooks
    endpoint = webhooks.create(name="Bot", url=upstream.url(path="/events"), event_types=TYPES)
    handle = cast.owner.start("!echo private-words")
    cast.outsider.finish("true")
    approval = handle.pending()
    cast.reviewer.decide(approval, "deny")
    eventually(lambda: len(requests_to(upstream, "/events")) >= 4)
    requests = requests_to(upstream, "/events")

    events = {}
    for each in requests:
        webhooks.verify_signature(each.body, dict(each.headers), secret=endpoint.signing_secret)
        events[json.loads(each.body)["type"]] = each
        assert b"private-words" not in each.body
        assert handle.id.encode() in each.body
    assert sorted(events) == sorted(TYPES)
    assert json.loads(events[TYPES[2]].body)["data"] == {
        "id": approval["id"],
        "session_id": handle.id,
        "kind": "command",
    }
    idle = events[TYPES[1]]
    assert webhooks.unwrap(idle.body, dict(idle.headers), secret=endpoint.signing_secret).data.id == handle.id
    assert endpoint.signing_secret not in webhooks.list().to_json()

    for keeps_former in (True, False):
        former = endpoint
        endpoint = webhooks.rotate_secret(endpoint.id, keep_old_secret_active_for_24_hours=keeps_former)
        assert webhooks.test(endpoint.id, event_type=TYPES[0]).status_code == 200
        trial = requests_to(upstream, "/events")[-1]
        webhooks.verify_signature(trial.body, dict(trial.headers), secret=endpoint.signing_secret)
        if keeps_former:
            webhooks.verify_signature(trial.body, dict(trial.headers), secret=former.signing_secret)
    with pytest.raises(openai.InvalidWebhookSignatureError):
        webhooks.verify_signature(trial.body, dict(trial.headers), secret=former.signing_secret)


@pytest.mark.slow
def test_a_private_address_is_refused_and_a_failed_delivery_is_tried_again(cast, upstream):
    webhooks = cast.admin.sdk.webhooks
    endpoint = webhooks.create(name="Bot", url=f"http://localhost:{upstream.plain_port}/late", event_types=TYPES[:1])
    handle = cast.owner.start(None)
    eventually(
        lambda: "leads to the private address" in cast.admin.web.get(f"/projects/{cast.project}/notifications/").text
    )
    assert requests_to(upstream, "/late") == []
    cast.set_policy(network={"hosts": {"localhost": "127.0.0.1"}})
    assert handle.id.encode() in eventually(lambda: requests_to(upstream, "/late"))[0].body
    assert webhooks.delete(endpoint.id).deleted
    assert webhooks.list().data == []
    with pytest.raises(openai.BadRequestError, match=r"does not send 'batch\.failed'"):
        webhooks.create(name="Bot", url="https://a.example", event_types=["batch.failed"])
