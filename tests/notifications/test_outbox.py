import json
import socketserver
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.utils import timezone

from apps.approvals.models import Approval
from tests.support.installation import eventually


class Hook(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(500 if len(self.server.received) == 1 else 200)
        self.end_headers()


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go\r\n")
                self.server.received.append(b"".join(iter(self.rfile.readline, b".\r\n")).decode())
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


def serving(handler):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.received = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def add(cast, url):
    channel = {"label": "Reviews", "url": url, "hears": "requests"}
    return cast.admin.web.post(f"/projects/{cast.project}/notifications/", data=channel)


def test_a_request_is_announced_with_retries_and_again_before_it_expires(cast, server):
    hook = serving(Hook)
    mail = serving(Mail)
    assert add(cast, f"json://127.0.0.1:{hook.server_port}/a-private-token").status_code == 302
    add(cast, f"mailto://127.0.0.1:{mail.server_port}?from=sandgate@example.com&to=team@example.com")
    approval = cast.owner.start("!echo run-content").rehearsed()
    eventually(lambda: len(hook.received) == 2 and mail.received)
    assert hook.received[0] == hook.received[1]
    assert hook.received[0]["message"] == approval["url"]
    assert "to review" in mail.received[0]
    assert "run-content" not in json.dumps(hook.received + mail.received)

    now = timezone.now()
    Approval.objects.filter(id=approval["id"]).update(
        created_at=now - timedelta(days=1), expires_at=now + timedelta(minutes=50)
    )
    eventually(lambda: len(hook.received) == 3 and not cast.project.channels.filter(notices__isnull=False))
    assert "will soon expire" in hook.received[2]["title"]
    assert len(mail.received) == 2
    page = cast.admin.web.get(f"/projects/{cast.project}/notifications/").text
    assert page.count("Delivered") == 2
    assert "a-private-token" not in page
    assert server.files_containing("a-private-token") == []


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("syslog://", "must start with one of these"),
        ("slack://a/b/c?template=/etc/passwd", "the option"),
        ("slack://", "read this address"),
    ],
)
def test_an_address_that_is_bad_or_acts_on_the_server_is_refused(cast, url, words):
    reply = add(cast, url)
    assert reply.status_code == 400
    assert words in reply.text
    assert not cast.project.channels.exists()
