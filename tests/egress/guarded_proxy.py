"""A program that runs the real proxy in its own network namespace, with a fake resolver and stand-in hosts."""

import http.client
import json
import socket
import sys
import threading
from concurrent.futures import Future

import django

from tests.support.namespaces import bring_up_loopback

PUBLIC = "203.0.113.7"
PRIVATE = "10.0.0.7"
LINK_LOCAL = "169.254.7.7"
# The resolver gives these answers for each name, one for each look-up.
ANSWERS = {
    "public.test": [[PUBLIC]],
    "private.test": [[PRIVATE]],
    "link-local.test": [[LINK_LOCAL]],
    "loopback.test": [["127.0.0.1"]],
    "wrapped.test": [[f"::ffff:{PRIVATE}"]],
    "mixed.test": [[PUBLIC, PRIVATE]],
    "rebinding.test": [[PUBLIC], [PRIVATE]],
}


def stand_in(reached):
    server = socket.create_server(("0.0.0.0", 80))
    while True:
        with server.accept()[0] as client:
            reached.append(client.getsockname()[0])
            client.recv(4096)
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def main(run_id, project_id, *hosts):
    bring_up_loopback(PUBLIC, PRIVATE, LINK_LOCAL)
    django.setup()
    from apps.egress.dialer import Dialer
    from apps.egress.gateway import Gateway

    reached = []
    looked_up = []
    results = {}

    async def resolver(host):
        looked_up.append(host)
        return ANSWERS[host].pop(0)

    threading.Thread(target=stand_in, args=[reached], daemon=True).start()
    listener = socket.create_server(("127.0.0.1", 0))
    Gateway(run_id, project_id, Dialer(resolver)).serve(listener, Future(), None)
    for host in hosts:
        proxy = http.client.HTTPConnection(*listener.getsockname())
        proxy.request("GET", f"http://{host}/")
        results[host] = [proxy.getresponse().status, len(looked_up), reached[:]]
        reached.clear()
        looked_up.clear()
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
