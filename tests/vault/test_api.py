import openai
import pytest

SECRET = "a-value-that-is-never-returned"
VARIABLE = {
    "type": "environment_variable",
    "secret_name": "TOKEN",
    "secret_value": SECRET,
    "networking": {"type": "limited", "allowed_hosts": [" API.Example.com. "]},
}
BEARER = {"type": "static_bearer", "token": SECRET, "mcp_server_url": "https://mcp.example.com/"}
REFRESH = {
    "client_id": "id",
    "refresh_token": SECRET,
    "token_endpoint": "https://mcp.example.com/token",
    "token_endpoint_auth": {"type": "client_secret_basic", "client_secret": SECRET},
}
OAUTH = {"type": "mcp_oauth", "access_token": SECRET, "mcp_server_url": "https://mcp.example.com/", "refresh": REFRESH}


def test_vaults_and_credentials_are_managed_through_the_sdk_and_no_value_comes_back(cast, server):
    vaults = cast.admin.vaults
    credentials = vaults.credentials
    vault = vaults.create(name="One", metadata={"team": "a"})
    other = vaults.create()
    assert [each.id for each in vaults.list(metadata={"team": "a"})] == [vault.id]
    assert vaults.update(other.id, name="Two").name == "Two"
    assert list(vaults.list(status="archived")) == []
    made = [credentials.create(vault.id, name=auth["type"], auth=auth) for auth in (VARIABLE, BEARER, OAUTH)]
    assert made[0].auth.networking.allowed_hosts == ["api.example.com"]
    change = {"type": "mcp_oauth", "refresh": {"scope": "read", "refresh_token": f"{SECRET}2"}}
    rotated = credentials.update(made[2].id, vault_id=vault.id, auth=change)
    assert (rotated.auth.refresh.scope, rotated.auth.refresh.client_id) == ("read", "id")

    listed = list(credentials.list(vault.id, order="asc", limit=2))
    assert [each.id for each in listed] == [each.id for each in made]
    texts = [each.to_json() for each in (*made, *listed)] + [cast.admin.http.get("/api/v1/audit").text]
    assert not any(SECRET in text for text in texts)
    assert server.files_containing(SECRET) == []
    assert vaults.delete(vault.id).deleted
    assert not any((server.data / "keys" / each.id).exists() for each in (vault, *made))


@pytest.mark.parametrize(
    ("auth", "words"),
    [
        ({"secret_name": "PATH"}, "reserved"),
        ({"secret_name": "HTTPS_PROXY"}, "reserved"),
        ({"secret_value": f"{SECRET}\r\nX-More: 1"}, "no line break"),
        ({"networking": {"type": "limited", "allowed_hosts": ["https://a.example/v1"]}}, "as in a.example"),
        ({"networking": {"type": "limited", "allowed_hosts": []}}, "at least 1"),
        ({"type": "basic"}, "'basic'"),
    ],
)
def test_a_bad_credential_is_refused_without_quoting_its_value(cast, auth, words):
    vault = cast.admin.vaults.create()
    with pytest.raises(openai.BadRequestError, match=words) as refusal:
        cast.admin.vaults.credentials.create(vault.id, name="a", auth=VARIABLE | auth)
    assert SECRET not in refusal.value.response.text
    assert list(cast.admin.vaults.credentials.list(vault.id)) == []
