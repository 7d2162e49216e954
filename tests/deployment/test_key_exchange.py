import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from apps.core.ids import new_id
from apps.sealing import key_client, keys
from apps.sealing.errors import TokenRefused
from apps.sealing.key_exchange import HEADER, PATH, Answer, BadExchange, Question
from apps.sealing.worker_token import worker_token

TOKEN = "t" * 32


def test_a_reply_opens_only_for_the_question_that_it_answers():
    secret = os.urandom(32)
    question = Question(TOKEN, "one")
    reply, gone = (Answer(TOKEN, "one", question.proof).seal(each) for each in (secret, None))
    assert (question.open(reply), question.open(gone)) == (secret, None)
    assert secret not in reply
    assert len(gone) == len(reply)
    assert TOKEN.encode().hex() not in question.proof
    for asker, given in ((Question(TOKEN, "one"), gone), (question, reply[:-1]), (question, b"")):
        with pytest.raises(BadExchange):
            asker.open(given)


def test_the_web_process_answers_only_a_proof_of_its_token_for_that_key(server):
    def status(key_id, proof):
        return httpx2.get(server.url + PATH + key_id, headers={HEADER: proof, "Host": "web"}, timeout=60).status_code

    right = Question(worker_token(), "audit").proof
    assert status("audit", right) == 200
    assert status("a.b", right) == 404
    wrong = ("", "not hex", Question(TOKEN, "audit").proof, Question(worker_token(), "other").proof)
    assert {status("audit", proof) for proof in wrong} == {401}


def test_a_fetched_key_is_the_stored_one_and_is_gone_once_destroyed(server, settings, monkeypatch):
    key_id = new_id("run")
    keys.create(key_id)
    stored = keys.read_stored(key_id)
    worker_token()
    settings.WEB_URL = server.url
    monkeypatch.setattr(keys, "CACHE_SECONDS", 0)
    monkeypatch.setattr(keys, "_cache", keys._Cache())
    assert keys.load(key_id).digest(b"x") == keys.Key(stored).digest(b"x")
    (server.data / "keys" / key_id).unlink()
    with pytest.raises(keys.KeyGone):
        keys.load(key_id)
    monkeypatch.setattr(key_client, "worker_token", lambda: TOKEN)
    with pytest.raises(TokenRefused):
        keys.load(key_id)


def test_a_web_process_that_is_away_or_an_impostor_never_makes_a_key_look_gone(settings, monkeypatch):
    statuses = [502, 404, 200]

    class Impostor(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(statuses.pop(0))
            self.end_headers()
            self.wfile.write(bytes(80))

    monkeypatch.setattr(key_client, "RETRY_SECONDS", 0)
    monkeypatch.setattr(key_client, "worker_token", lambda: TOKEN)
    with socket.socket() as closed, HTTPServer(("127.0.0.1", 0), Impostor) as impostor:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=impostor.serve_forever, args=[0.01], daemon=True).start()
        for port in (closed.getsockname()[1], *[impostor.server_port] * 3):
            settings.WEB_URL = f"http://127.0.0.1:{port}"
            with pytest.raises(keys.KeysUnavailable):
                keys.load("absent")
        impostor.shutdown()
    assert statuses == []
