from collections.abc import Callable
from typing import Any, TypeVar

from channels.db import database_sync_to_async

T = TypeVar("T")


async def in_database_thread(function: Callable[..., T], *args: Any) -> T:
    """Run database code from async code. It holds a thread and a connection only while it runs."""
    return await database_sync_to_async(function, thread_sensitive=False)(*args)
