import contextlib
import os

import pytest
from django.conf import settings
from django.db import connection

from tests.support.browser import Windows, chromium
from tests.support.cast import Cast
from tests.support.engine import GUEST, PROVIDERS_PYTHON, Engine
from tests.support.gitea import Gitea
from tests.support.identity_provider import IdentityProvider
from tests.support.installation import Installation, logged_errors
from tests.support.model_server import ModelServer
from tests.support.upstream import Upstream

MODEL_KEY = "sk-the-servers-own-model-key"
INDEX_PASSWORD = "the-servers-own-index-password"


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no process is left alone with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Say why a failed test's runs failed. No log has that, and a rare failure may not come again."""
    report = yield
    if report.failed and call.when == "call" and "cast" in item.funcargs:
        with contextlib.suppress(Exception):  # the test may have erased their keys, or stopped Postgres
            report.sections.append(("Turns that failed", "\n".join(item.funcargs["cast"].failed_turns())))
    return report


@pytest.fixture(scope="session")
def model():
    server = ModelServer()
    yield server
    server.close()


@pytest.fixture(scope="session")
def upstream_server():
    return Upstream()


@pytest.fixture
def upstream(upstream_server):
    upstream_server.requests.clear()
    return upstream_server


@pytest.fixture(scope="session")
def gitea(upstream_server):
    yield (forge := Gitea(upstream_server))
    forge.stop()


@pytest.fixture(scope="session")
def mail_server(upstream_server):
    from tests.support.mcp_server import MailServer  # only some tests pay for loading it

    return MailServer(upstream_server.folder / "server.pem")


@pytest.fixture
def mail(mail_server):
    mail_server.reset()
    return mail_server


@pytest.fixture(scope="session")
def idle_engine():
    yield (engine := Engine())
    engine.stop()


@pytest.fixture
def engine(idle_engine):
    return idle_engine.start()


@pytest.fixture(scope="session")
def server(model, upstream_server, idle_engine, django_db_blocker):
    """The installation that most tests share. Those that break or restart one start their own."""
    environment = {
        "SANDGATE_MODEL_BASE_URL": model.url,
        "SANDGATE_MODEL_API_KEY": MODEL_KEY,
        "SANDGATE_EXTRA_CA_FILE": str(upstream_server.ca_file),
        "SANDGATE_METRICS_TOKEN": "the-metrics-token",
        "SANDGATE_REGION": settings.REGION,
        "DOCKER_HOST": idle_engine.url,
        "SANDGATE_GUEST_DIR": str(GUEST),
        "SANDGATE_MICROVM_ACCELERATOR": "tcg",
        "SANDGATE_PROVIDERS_PYTHON": str(PROVIDERS_PYTHON),
        "SANDGATE_REHEARSAL_SECONDS": "5",
        "SANDGATE_AUTO_REVIEW_SECONDS": "5",
        **IdentityProvider().settings,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_EXTRA_INDEX_URL": "",
        "PIP_INDEX_URL": upstream_server.url(f"server:{INDEX_PASSWORD}@pypi.test", "/simple"),
        "npm_config_registry": upstream_server.url("npm.test", "/npm/"),
    }
    with Installation(settings.DATA.root, environment) as installation, django_db_blocker.unblock():
        settings.PUBLIC_URL = installation.url
        Cast(installation.url).add("bystander", "member")  # so that nobody is ever the only person
        yield installation
        connection.close()
        connection.close_pool()


@pytest.fixture
def cast(server):
    logs = [server.data / "logs" / f"{name}.log" for name in ("web", "worker", "beat")]
    sizes = [log.stat().st_size for log in logs]
    yield (people := Cast(server.url))
    people.stop_what_is_left()
    logged = "".join(log.read_bytes()[size:].decode() for log, size in zip(logs, sizes, strict=True))
    assert people.expects_errors or not logged_errors(logged), "\n".join(logged_errors(logged))


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    windows = Windows(browser)
    yield windows
    windows.close()
    assert windows.problems == []
