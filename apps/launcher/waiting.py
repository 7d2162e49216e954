"""A process that starts before what it depends on waits for it, and logs why."""

import logging
import time
from collections.abc import Callable

from django.conf import settings
from django.core.management import CommandError
from django.db import InterfaceError, OperationalError, connection

from apps.audit.models import INSTALLATION_KEY
from apps.launcher import schema
from apps.launcher.database_check import database_problem
from apps.sealing import keys
from apps.sealing.errors import TokenRefused

logger = logging.getLogger(__name__)


def wait_for(name: str, problem: Callable[[], str | None]) -> None:
    logged = None
    while cause := problem():
        if cause != logged:
            logger.warning("Waiting for %s: %s", name, cause)
            logged = cause
        time.sleep(0.5)


def wait_for_installation() -> None:
    if not settings.EXTERNAL_DATABASE_URL and not settings.DATA.is_served():
        raise CommandError("Set DATABASE_URL and REDIS_URL, or run `sandgate up`, which has servers of its own.")
    wait_for("the installation", _installation_problem)


def _installation_problem() -> str | None:
    if problem := database_problem():
        return f"Postgres doesn't answer: {problem}"
    try:
        if schema.is_behind():
            return "`sandgate web` hasn't migrated the database to this version"
        keys.load(INSTALLATION_KEY)
        schema.require_matching_keys()
    except (OperationalError, InterfaceError):
        return "Postgres went away"
    except TokenRefused:
        raise CommandError(
            f"The web process at {settings.WEB_URL} refuses this worker's token. "
            "Set SANDGATE_WORKER_TOKEN to what `sandgate worker_token` prints there."
        ) from None
    except keys.KeysUnavailable as error:
        return f"the web process at {settings.WEB_URL} gives no keys: {error}"
    except keys.KeyGone:
        raise CommandError(
            f"{settings.DATA.root} holds no keys. Use the web process's SANDGATE_DATA_DIR, or, for a worker with a "
            "folder of its own, set SANDGATE_WEB_URL and SANDGATE_WORKER_TOKEN."
        ) from None
    finally:
        connection.close()
    return None
