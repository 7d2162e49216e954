from tests.support.model_server import run

COMMANDS = 40


def play(model):
    return model.script(*(run(f"echo step-$(({number} + 1000))") for number in range(COMMANDS)))


def step_times(script):
    """Milliseconds from each reply to the next request. A turn whose commands didn't all run doesn't count."""
    assert len(script.results) == COMMANDS
    for number, result in enumerate(script.results):
        assert f"step-{number + 1000}" in result, result
    return [(asked - replied) * 1000 for replied, asked in zip(script.replied_at, script.asked_at[1:], strict=False)]
