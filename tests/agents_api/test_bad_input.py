import pytest

from apps.runs.models import Run
from tests.support.clients import Caller, inline

URL = "/v1/agents/sessions"
GOOD = {"agent": {"model": "playbook"}, "environment": {"type": "openai_hosted"}}
FUNCTION = {"type": "function", "name": "exec_command", "description": "", "parameters": {}}


def hosted(**fields):
    return {"environment": {"type": "openai_hosted", **fields}}


def restricted(*domains):
    return hosted(network={"access": "restricted", "allowed_domains": domains})


def entry(**fields):
    return {"sandgate": {"workspace": {"entries": [fields]}}}


def agent(**fields):
    return {"agent": {"model": "m", **fields}}


@pytest.fixture
def stores_nothing(cast, server):
    cast.owner.sessions.list()
    keys = set((server.data / "keys").iterdir())
    yield
    assert not Run.objects.filter(project=cast.project).exists()
    assert set((server.data / "keys").iterdir()) == keys


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"surprise": 1}, "surprise", "does not support"),
        ({"review": "manual"}, "review", "auto_review"),
        ({"spend_control": {"limit": -5}}, "spend_control.limit", "greater than"),
        ({"sandgate": {"workspace": {}}}, "sandgate.workspace.entries", "required"),
        ({"sandgate": {"backend": "chroot"}}, "sandgate.backend", "bubblewrap"),
        (agent(tools=[{"type": "computer_use"}]), "agent.tools[0]", "'computer_use'"),
        (agent(tools=[FUNCTION]), "agent.tools[0].name", "already a tool"),
        (agent(multi_agent={"enabled": True}), "agent.multi_agent", "does not support"),
        ({"agent": {}}, "agent.model", "required"),
        ({"environment": {"type": "self_hosted"}}, "environment.workspace_directory", "required"),
        ({"environment": {"type": "none"}}, "input", "required"),
        (hosted(packages={"system": ["jq"]}), "environment.packages.system", "can't install system packages"),
        (hosted(packages={"python": ["--index-url=x"]}), "environment.packages.python[0]", "not an option"),
        (hosted(packages={"python": ["a[b,c]>=1, <2", "a, b"]}), "environment.packages.python[1]", "one package"),
        (hosted(network={"access": "restricted"}), "environment.network", "needs either allowed_domains"),
        (restricted("https://a.example/x"), "environment.network.allowed_domains[0]", "as in a.example"),
        (restricted("*.example.com"), "environment.network.allowed_domains[0]", "exact hosts"),
        (entry(type="git", url="ftp://a.example/x"), "sandgate.workspace.entries[0].url", "https://"),
        (entry(type="git", url="https://me:pw@a.example/x"), "sandgate.workspace.entries[0].url", "in a vault"),
        (entry(type="git", url="https://a.example/x", ref="--force"), "sandgate.workspace.entries[0].ref", "a branch"),
        (entry(type="git", url="https://a.example/x", path="../x"), "sandgate.workspace.entries[0].path", "climbs"),
        (entry(type="archive"), "sandgate.workspace.entries[0]", "either 'data' or 'file_id'"),
        (entry(type="archive", data="AAAA"), "sandgate.workspace", "isn't a zip or tar"),
        (entry(type="s3"), "sandgate.workspace.entries[0]", "'s3'"),
        (hosted(files=[inline("/etc/passwd", "")]), "environment.files[0].path", "outside /workspace"),
        (hosted(files=[inline("/workspace2/a", "")]), "environment.files[0].path", "outside /workspace"),
        (hosted(files=[inline("/workspace/a/../b", "")]), "environment.files[0].path", "climbs"),
        (hosted(files=[inline("a\0b", "")]), "environment.files[0].path", "NUL"),
        (hosted(files=[inline("a", ""), inline("/workspace/a", "")]), "environment.files[1].path", "Two files"),
        (hosted(files=[inline("a", ""), inline("a/b", "")]), "environment.files", "is a folder"),
        (hosted(files=[inline(str(n), "") for n in range(51)]), "environment.files", "50 files"),
        (hosted(files=[{**inline("a", ""), "data": "%%"}]), "environment.files[0].data", "base64"),
        (hosted(setup_commands=[{"command": "x", "cwd": "/etc"}]), "environment.setup_commands[0].cwd", "outside"),
        (hosted(env={"HOME": "/x"}), "environment.env", "HOME is reserved"),
        (hosted(env={"A=B": "x"}), "environment.env", "invalid name"),
        ({"metadata": {str(n): "" for n in range(17)}}, "metadata", "16"),
        ({"input": " "}, "input[0].content", "empty"),
        ({"input": [{"role": "system", "content": "x"}]}, "input[0].role", "user"),
    ],
)
def test_a_bad_field_gets_a_400_that_names_it(cast, stores_nothing, fields, param, words):
    reply = cast.owner.http.post(URL, json=GOOD | fields)
    error = reply.json()["error"]
    assert reply.status_code == 400
    assert error["param"] == param
    assert words in error["message"]


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff\xfe", b'{"input": "\\ud800"}', b'{"a": NaN}', b'{"a":' * 5000],
    ids=lambda body: repr(body[:20]),
)
def test_a_malformed_body_gets_a_400(cast, stores_nothing, body):
    reply = cast.owner.http.post(URL, content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code == 400
    assert set(reply.json()["error"]) == {"message", "type", "code", "param"}


def test_oversized_bodies_and_files_get_a_413(cast, stores_nothing):
    post = cast.owner.http.post
    megabyte = b" " * 2**20
    assert post(URL, content=megabyte * 17).status_code == 413
    assert post(URL, content=(megabyte for _ in range(17))).status_code == 413
    assert post(URL, json=GOOD | hosted(files=[inline("a", megabyte * 5 + b"x")])).status_code == 413
    assert post(URL, json=GOOD | hosted(files=[inline(name, megabyte * 4) for name in "abc"])).status_code == 413


@pytest.mark.parametrize("token", ["sg_wrong", "sk-an-openai-key"])
def test_a_wrong_token_gets_a_401(cast, stores_nothing, token):
    reply = Caller(cast.url, token).http.post(URL, json=GOOD)
    assert reply.status_code == 401
    assert reply.json()["error"]["code"] == "invalid_api_key"


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", f"{URL}?limit=101", 400),
        ("GET", f"{URL}?fleet_id=x", 400),
        ("GET", f"{URL}/run_%00", 400),
        ("GET", f"{URL}/run_unknown", 404),
        ("GET", "/v1/skills", 404),
        ("POST", "/v1/files", 400),
        ("PUT", URL, 405),
        ("GET", f"{URL}?after=zz", 400),
        ("GET", "/api/v1/approvals?run_id=x", 400),
        ("GET", "/api/v1/approvals?status=maybe", 400),
    ],
)
def test_a_bad_address_gets_the_error_envelope(cast, method, path, status):
    reply = cast.owner.http.request(method, path)
    assert reply.status_code == status
    assert reply.json()["error"]["message"]


def test_files_at_the_limit_and_nul_in_text_are_kept(cast):
    files = dict.fromkeys(("a", "deep/er/b"), b"x" * 5 * 2**20)
    handle = cast.owner.finish("cat a deep/er/b | wc -c\n# a\0b", files=files, metadata={"k": "a\0b"})
    assert handle.outputs == [f"{10 * 2**20}\n"]
    assert cast.owner.sessions.retrieve(handle.id).metadata == {"k": "a\0b"}
