"""The test process shares one real installation's database and keys, so it can look at them from outside."""

import os

from tests.support.installation import scratch_folder, without_sandgate_settings

_environment = without_sandgate_settings()
os.environ.clear()
os.environ.update(
    _environment,
    SANDGATE_DATA_DIR=str(scratch_folder() / "data"),
    SANDGATE_REGION="eu",
    DJANGO_ALLOW_ASYNC_UNSAFE="1",  # Playwright keeps an event loop on the main thread
)

from config.settings import *  # noqa: E402, F403
