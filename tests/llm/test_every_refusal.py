"""Every kind of refusal, at every step of a task. The run goes on or fails with the cause, and then takes a message."""

import json
import os
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from tests.llm.ways import answers, asks_for_summary, has_picture, in_ways, png, sent
from tests.support.model_server import Refuse, Stall, call, run, say, think
from tests.support.model_streams import Ended

pytestmark = pytest.mark.slow
SEED = int(os.environ.get("SANDGATE_TEST_SEED", "1"))
STEPS = 4
WORDS = "The server's own words."


def error(chance, status, label, message=WORDS):
    """The error in one of the shapes that servers use, as a status or within a stream."""
    fields = {"code": label, "type": label, "message": message}
    shapes = [Refuse(status, body={"error": fields}), Refuse(status, body=[{"error": fields}])]
    return chance.choice([*shapes, Ended(say("Partly"), error=fields)])


def unlabelled(chance, status, message=WORDS):
    bodies = [message.encode(), {"detail": message}, {"error": message}, [{"error": {"message": message}}]]
    return Refuse(status, body=chance.choice(bodies))


def hang_up(_):
    stall = Stall("Partly", hang_up=True)
    stall.go.set()
    return stall


def cut(ending):
    return lambda _: Ended([say("Partly"), run("echo cut >> log")], ending)


def has_newest_item(request, step):
    return f"item{step}." in sent(request)


@dataclass(frozen=True)
class Kind:
    reply: Callable
    failure: str = ""  # what a turn that it fails must say. Without this, none may fail.
    lasts_while: Callable | None = None  # otherwise it comes once at each step


KINDS = {
    "rate limit": Kind(lambda chance: error(chance, 429, "rate_limit_exceeded", "Try again in 20ms.")),
    "overloaded": Kind(lambda chance: error(chance, 529, "overloaded_error")),
    "server error": Kind(lambda chance: unlabelled(chance, chance.choice([500, 502, 503]))),
    "hang-up": Kind(hang_up),
    "overflow": Kind(lambda chance: error(chance, 400, "context_length_exceeded"), WORDS),
    "too many bytes": Kind(lambda chance: unlabelled(chance, 413), WORDS),
    "picture": Kind(
        lambda chance: unlabelled(chance, chance.choice([400, 500]), "Could not process image"),
        lasts_while=lambda request, _: has_picture(request),
    ),
    "reasoning": Kind(
        lambda chance: error(chance, 400, "invalid_encrypted_content"),
        lasts_while=lambda request, _: "secret-thought" in sent(request),
    ),
    "item": Kind(lambda chance: unlabelled(chance, chance.choice([400, 403, 422])), WORDS, has_newest_item),
    "safety": Kind(lambda chance: error(chance, 400, chance.choice(["cyber_policy", "bio_policy"])), WORDS),
    "quota": Kind(lambda chance: error(chance, 429, "insufficient_quota"), WORDS),
    "key": Kind(lambda chance: unlabelled(chance, 401), WORDS),
    "no such model": Kind(lambda chance: unlabelled(chance, 404), WORDS),
    "length": Kind(cut("length"), "length limit"),
    "filter": Kind(cut("filter"), "for safety"),
    "abort": Kind(cut("abort"), "cut its reply off"),
    "only reasoning": Kind(lambda _: think("Hm.", "lone")),
    "nothing": Kind(lambda _: []),
    "more is coming": Kind(lambda _: Ended(say("Partly"), "more")),
}


class Task:
    """A model that works through its steps, behind a server that has one kind of refusal ready at each."""

    def __init__(self, kind, chance):
        self.kind = kind
        self.chance = chance
        self.step = 0
        self.refused_steps = set()

    def __call__(self, script):
        request = script.requests[-1]
        if asks_for_summary(request):
            return self.chance.choice([say("A summary."), [], Refuse(400, WORDS)])
        lasts_while = self.kind.lasts_while
        if lasts_while(request, self.step) if lasts_while else self.step not in self.refused_steps:
            self.refused_steps.add(self.step)
            return self.kind.reply(self.chance)
        self.step += 1
        if self.step == STEPS:
            return say("Done.")
        command = run(f"echo {self.step} >> log; echo item$(({self.step})).")
        return [think("secret-thought", "secret-thought"), command, call("view_image", {"path": "a.png"})]


def see_through(cast, model, way, name):
    kind = KINDS[name]
    task = Task(kind, random.Random(f"{SEED} {way} {name}"))
    script = model.script(*[task] * 200)
    handle = way.finish(cast, "item0.", script, files={"a.png": png()})
    for _ in range(STEPS):
        if handle.turn.status == "failed":
            assert kind.failure, handle.turn.error
            assert kind.failure in handle.turn.error.message
            handle.send("Go on.").wait()
    assert handle.turn.status == "completed", handle.turn.error
    assert answers(handle) == ["Done."]
    commands = [json.loads(each["arguments"])["cmd"] for each in handle.calls if each["name"] == "exec_command"]
    assert [command.split()[1] for command in commands] == ["1", "2", "3"]
    has_item_at_first = name not in ("picture", "reasoning")
    assert task.refused_steps >= set(range(0 if has_item_at_first else 1, STEPS))
    if name == "safety":
        assert [sum(has_newest_item(each, step) for each in script.requests) for step in range(STEPS)] == [1] * STEPS


@in_ways()
def test_the_run_goes_on_or_fails_with_the_cause(cast, model, way):
    assert cast.owner.sdk  # made once, before the threads share it
    names = [name for name in KINDS if way.api != "chat" or name != "more is coming"]  # it has no word for that
    with ThreadPoolExecutor(4) as pool:
        futures = {name: pool.submit(see_through, cast, model, way, name) for name in names}
    problems = [f"{name}: {future.exception()}" for name, future in futures.items() if future.exception()]
    assert not problems, "\n".join(problems)
