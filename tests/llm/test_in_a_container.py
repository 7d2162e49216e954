import socket

import pytest

from apps.llm import server_facts, transport
from apps.llm.endpoints import Endpoint


@pytest.mark.parametrize("is_in_container", [True, False])
def test_a_model_on_loopback_that_is_not_there_gets_the_hosts_name(monkeypatch, is_in_container):
    monkeypatch.setattr(transport, "is_in_container", lambda: is_in_container)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        problem = server_facts.connection_problem(
            Endpoint(f"http://127.0.0.1:{closed.getsockname()[1]}/v1", "chat", "")
        )
    assert "can't be reached" in problem
    assert ("host.docker.internal" in problem) == is_in_container
