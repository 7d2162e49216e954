"""Logs are JSON lines. They hold ids and stack traces, and never a run's content."""

import asyncio
import json
import logging
import re
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Any

ID = re.compile(r"\b([a-z]+)_[0-9a-f]{16,27}\b")


class JsonFormatter(logging.Formatter):
    """A formatter that logs an exception's type and place, but not its text, which can quote a run's content."""

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": message,
        }
        for found in ID.finditer(message):
            line.setdefault(f"{found[1]}_id", found[0])
        if record.exc_info and record.exc_info[1]:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)

    def formatException(self, exc_info: Any) -> str:
        error = exc_info[1]
        parts: list[str] = []
        while error is not None and len(parts) < 5:
            parts.append("".join(traceback.format_tb(error.__traceback__)) + type(error).__qualname__)
            error = error.__cause__ or error.__context__
        return "\nwhich led to:\n".join(reversed(parts))


def is_not_client_disconnect(record: logging.LogRecord) -> bool:
    """Filter out the error that Python 3.14 logs for each request that is cancelled because its client left."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, asyncio.CancelledError)


def is_not_readiness_probe(record: logging.LogRecord) -> bool:
    """Filter out a 503 from /readyz. Django logs every 503 as an error, but there it is just the answer."""
    return not (getattr(record, "status_code", 0) == 503 and record.getMessage().endswith(" /readyz"))


def log_uncaught_errors() -> None:
    """Send a server process's uncaught errors to the log, because Python would print them with their text."""
    logger = logging.getLogger(__name__)
    sys.excepthook = lambda _, error, __: logger.error("This process failed", exc_info=error)
    threading.excepthook = lambda failure: logger.error("A thread failed", exc_info=failure.exc_value)
    logging.captureWarnings(True)
