"""Two reviewers type, tick and decide while requests arrive, expire and vanish. `DESK_SEED` sets what happens."""

import os
import random

import pytest
from playwright.sync_api import expect

from apps.approvals.models import Approval, Decision
from tests.support import desk
from tests.support.installation import eventually

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("DESK_SEED", "1"))
LEAST_WAITING = 3
LISTED_AS_OPEN = """() => [...document.querySelectorAll("#queue [data-state=open]")]
    .map((row) => [row.dataset.request, Number(row.textContent.match(/\u00d7(\\d+)/)?.[1] ?? 1)])"""


class Reviewer:
    """A person who looks at the page once, and then acts without looking again.

    Each action takes `meanwhile`, which changes the world between the look and the last keystroke or click.
    """

    def __init__(self, person, page, world):
        self.person = person
        self.page = page
        self.world = world
        self.aims = set()
        self.request_id = ""

    def look(self, chance):
        self.page.keyboard.press("Escape")
        rows = self.page.locator("#queue [data-state=open]")
        row = rows.nth(chance.randrange(rows.count()))
        self.request_id = row.get_attribute("data-request")
        row.locator("a").click()
        expect(self.page.locator("#pane")).to_have_attribute("data-request", self.request_id)
        expect(desk.approve_button(self.page)).to_be_enabled()

    def aim(self, choice, reason="", request_ids=None):
        for request_id in request_ids or [self.request_id]:
            self.aims.add((self.person.name, request_id, choice, reason))

    def approve_with_a_doubled_key(self, meanwhile):
        self.aim("approve")
        meanwhile()
        self.page.keyboard.type("aa", delay=120)

    def approve_with_a_double_click(self, meanwhile):
        self.aim("approve")
        place = desk.centre_of(desk.approve_button(self.page))
        meanwhile()
        self.page.mouse.dblclick(*place, delay=60)

    def deny_with_a_reason(self, meanwhile):
        self.aim("deny", f"No, {desk.SENTENCE}")
        self.page.keyboard.type("rNo, ")
        meanwhile()
        self.page.keyboard.type(desk.SENTENCE, delay=30)
        self.page.keyboard.press("Escape")
        self.page.keyboard.press("d")

    def tick_move_on_and_deny(self, meanwhile):
        self.aim("deny", request_ids=self.world.waiting_like(self.request_id))
        self.page.keyboard.press("x")
        self.page.keyboard.press("j")
        meanwhile()
        with self.page.expect_response(lambda response: response.request.method == "POST"):
            self.page.keyboard.press("d")


class World:
    """The project's runs. Each event happens to the request that a reviewer is at work on."""

    def __init__(self, cast):
        self.cast = cast
        self.handles = {}
        self.commands = {}
        self.decisions = set()

    def waiting(self):
        pending = Approval.objects.filter(run__project=self.cast.project, run__is_erased=False, status="pending")
        return list(pending.values_list("id", flat=True))

    def waiting_like(self, request_id):
        return [each for each in self.waiting() if self.commands[each] == self.commands[request_id]]

    def add_request(self, command=None):
        command = command or f"echo {len(self.handles)}"
        [handle] = desk.asking(self.cast, command)
        request_id = handle.pending()["id"]
        self.handles[request_id] = handle
        self.commands[request_id] = command

    def note_decisions(self):
        """Call this before a run is deleted too, because its decisions go with it."""
        for each in Decision.objects.filter(run__project=self.cast.project, run__is_erased=False):
            self.decisions.add((each.reviewer.username, each.approval_id, each.choice, each.reason))

    def repeat(self, request_id):
        self.add_request(self.commands[request_id])

    def expire(self, request_id):
        desk.expire(self.cast, self.handles[request_id])
        eventually(lambda: request_id not in self.waiting())

    def stop(self, request_id):
        desk.stop(self.cast, self.handles[request_id])

    def delete(self, request_id):
        self.note_decisions()
        desk.delete(self.cast, self.handles[request_id])


def lists_what_waits(page, world):
    """A count alone would also fit a page that has missed both a decision and an arrival."""
    count_by_request = dict(page.evaluate(LISTED_AS_OPEN))
    waiting = set(world.waiting())
    return set(count_by_request) <= waiting and sum(count_by_request.values()) == len(waiting)


def wait_until_current(reviewer, world):
    """Wait until the page has no decision under way, and lists the requests that are waiting."""
    expect(reviewer.page.locator("form.htmx-request")).to_have_count(0)
    eventually(lambda: lists_what_waits(reviewer.page, world))


def play_round(chance, world, reviewer, rival, action, event):
    while len(world.waiting()) < LEAST_WAITING:
        world.add_request()
    for each in (reviewer, rival):
        wait_until_current(each, world)
    reviewer.look(chance)
    page_keeps_up = chance.random() < 0.75

    def meanwhile():
        if event == "arrive":
            world.add_request()
        elif event == "rival":
            rival.page.locator(f'#queue [data-request="{reviewer.request_id}"] a').click()
            expect(rival.page.locator("#pane")).to_have_attribute("data-request", reviewer.request_id)
            rival.aim("approve", request_ids=[reviewer.request_id])
            desk.settled_button(rival.page).click()
            eventually(lambda: reviewer.request_id not in world.waiting())
        else:
            events = {"repeat": world.repeat, "expire": world.expire, "stop": world.stop, "delete": world.delete}
            events[event](reviewer.request_id)
        if page_keeps_up:
            wait_until_current(reviewer, world)

    action(reviewer, meanwhile)
    wait_until_current(reviewer, world)
    world.note_decisions()


@pytest.mark.timeout(900)
def test_every_decision_is_one_that_its_reviewer_aimed_at(cast, visit):
    cast.set_policy(rehearsal=False)
    chance = random.Random(SEED)
    world = World(cast)
    reviewers = [Reviewer(person, visit(person, "/approvals/"), world) for person in (cast.reviewer, cast.admin)]
    actions = [
        Reviewer.approve_with_a_doubled_key,
        Reviewer.approve_with_a_double_click,
        Reviewer.deny_with_a_reason,
        Reviewer.tick_move_on_and_deny,
    ]
    events = ["arrive", "repeat", "rival", "expire", "stop", "delete"]
    rounds = [(action, event) for action in actions for event in events]
    chance.shuffle(rounds)
    for action, event in rounds:
        reviewer, rival = chance.sample(reviewers, 2)
        play_round(chance, world, reviewer, rival, action, event)
        strays = world.decisions - reviewer.aims - rival.aims
        assert not strays, f"{action.__name__} during {event}, with the seed {SEED}"
        if event in ("arrive", "repeat"):  # the request stayed open, so the decision must have been made
            eventually(lambda: reviewer.request_id not in world.waiting())  # noqa: B023

    world.note_decisions()
    assert world.decisions <= reviewers[0].aims | reviewers[1].aims
    assert len(world.decisions) >= 3 * len(actions)
    assert {choice for _, _, choice, _ in world.decisions} == {"approve", "deny"}
    assert not cast.project.grants.exists()
