"""Several people watch one run, and share what is rendered only where it is the same for them."""

import contextlib
import html
import json

import pytest
from django.contrib.sessions.models import Session
from websockets.exceptions import ConnectionClosed

from apps.accounts.models import Membership


@pytest.fixture
def watch():
    with contextlib.ExitStack() as sockets:

        def watching(handle, *people):
            opened = [sockets.enter_context(person.socket(f"/ws/runs/{handle.id}/")) for person in people]
            for socket in opened:
                socket.recv(30)
            return opened

        yield watching


def read_until(socket, words):
    """Return the HTML of the first message that has these words."""
    while True:
        message = json.loads(socket.recv(30))
        parts = [*message["regions"].values(), *message["steps"]]
        text = html.unescape("".join(parts))
        if words in text:
            return text


def test_each_watcher_gets_the_buttons_of_their_own_roles(cast, watch):
    handle = cast.owner.finish("true")
    sockets = watch(handle, cast.owner, cast.reviewer, cast.operator, cast.add("second", "operator"))
    handle.send("!true")
    seen = [read_until(socket, "Go to the request") for socket in sockets]
    assert ["Cancel turn" in each for each in seen] == [True, False, False, False]
    assert ['id="stop"' in each for each in seen] == [False, False, True, True]


def test_a_pending_request_and_a_previews_link_are_each_persons_own(cast, watch):
    cast.set_policy(approvals_required=2)
    people = (cast.reviewer, cast.add("second", "reviewer"))
    handle = cast.owner.finish("true")
    assert cast.owner.post(f"/runs/{handle.id}/previews", port=8080).is_success
    sockets = watch(handle, *people)
    approval = handle.pending()
    people[0].decide(approval)
    seen = [read_until(socket, people[0].name) for socket in sockets]
    assert ["You have approved this" in each for each in seen] == [True, False]

    people[1].decide(approval)
    seen = [read_until(socket, "Open port 8080") for socket in sockets]
    links = [person.get(f"/runs/{handle.id}/previews")["data"][0]["url"] for person in people]
    assert [[link in each for link in links] for each in seen] == [[True, False], [False, True]]


def test_whoever_has_lost_access_gets_no_further_message_even_without_a_hint(cast, watch):
    handle = cast.owner.finish("true")
    demoted, signed_out, staying = [cast.add(name, "reviewer") for name in "abc"]
    *ended, kept = watch(handle, demoted, signed_out, staying)
    Membership.objects.filter(user=demoted.user).update(roles=["member"])
    assert Session.objects.filter(session_key__in=signed_out.cookies.values()).delete()[0] == 1
    handle.send("echo afterwards")
    read_until(kept, "afterwards")
    for socket in ended:
        with pytest.raises(ConnectionClosed, match="4403"):
            read_until(socket, "afterwards")


def test_a_watcher_who_reads_nothing_holds_up_no_other_and_catches_up(cast, watch):
    handle = cast.owner.start(None, options={"harness": "client"})
    [reading] = watch(handle, cast.reviewer)
    with cast.operator.socket(f"/ws/runs/{handle.id}/", compression=None, max_queue=1) as stalled:
        for number in range(16):  # more than the kernel's buffers hold
            entries = [{"kind": "assistant", "text": f"entry-{number}. ".ljust(2**20, "x")}]
            assert cast.owner.post(f"/runs/{handle.id}/entries", entries=entries, key=str(number)).is_success
            read_until(reading, f"entry-{number}.")
        received = [stalled.recv(30)]
        while "entry-15." not in received[-1]:
            received.append(stalled.recv(30))
    assert all(any(f"entry-{number}." in each for each in received) for number in range(16))
