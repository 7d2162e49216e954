"""The turn that Sandgate and its peer are both given."""

from tests.support.model_server import run

COMMANDS = 40


def command(number):
    return f"echo step-$(({number} + 1000))"


def play(model, commands=COMMANDS, call=run):
    return model.script(*(call(command(number)) for number in range(commands)))


def require_all_ran(script, commands=COMMANDS):
    assert len(script.results) == commands
    for number, result in enumerate(script.results):
        assert f"step-{number + 1000}" in result, result


def step_times(script, commands=COMMANDS):
    """Milliseconds from each reply to the next request."""
    require_all_ran(script, commands)
    return [(asked - replied) * 1000 for replied, asked in zip(script.replied_at, script.asked_at[1:], strict=False)]


def first_result_time(script, began):
    return (script.asked_at[1] - began) * 1000
