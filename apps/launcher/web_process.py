"""The web process. It serves on the socket that `sandgate up` or `sandgate web` hands it."""

import socket
import sys

import uvicorn

from apps.core.head_limit import HeadLimitProtocol
from apps.core.logs import log_uncaught_errors

if __name__ == "__main__":
    log_uncaught_errors()
    config = uvicorn.Config(
        "config.asgi:application",
        http=HeadLimitProtocol,
        lifespan="off",
        log_config=None,
        access_log=False,  # addresses can hold search words and sign-in links
        server_header=False,
        timeout_keep_alive=65,
        timeout_graceful_shutdown=1,  # event streams never end by themselves
        ws_max_size=4 * 2**20,  # for previews. Our own pages send next to nothing
    )
    listener = socket.socket(fileno=int(sys.argv[1]))
    uvicorn.Server(config).run([listener])
