import asyncio
import logging
import traceback
from typing import Any


class DiscreetFormatter(logging.Formatter):
    """Logs where an exception happened and its type, but not its text, which can quote a run's content."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def formatException(self, exc_info: Any) -> str:
        error = exc_info[1]
        parts: list[str] = []
        while error is not None and len(parts) < 5:
            parts.append("".join(traceback.format_tb(error.__traceback__)) + type(error).__qualname__)
            error = error.__cause__ or error.__context__
        return "\nwhich led to:\n".join(reversed(parts))


def is_not_hang_up(record: logging.LogRecord) -> bool:
    """Python 3.14 logs an error for each request that is cancelled because its client left."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
