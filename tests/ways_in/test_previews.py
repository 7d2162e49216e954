"""A port of the sandbox, in a browser."""

from concurrent.futures import ThreadPoolExecutor, wait
from urllib.parse import urlsplit

import httpx2
import pytest
from playwright.sync_api import expect

from apps.core.preview_domain import preview_url
from apps.runs.models import Run
from apps.runs.writer import writing
from tests.support.desk import settled_button
from tests.support.examples import Program, example
from tests.support.installation import eventually

APP = """
const page = `<h1>Loading</h1><script>
const socket = new WebSocket("ws://" + location.host + "/echo", "chat");
socket.onopen = () => socket.send("ping");
socket.onmessage = (event) => document.querySelector("h1").textContent = event.data + " over " + socket.protocol;
socket.onclose = () => document.querySelector("h1").textContent = "Closed";
</script>`;
require("http").createServer(async (request, response) => {
  let size = 0;
  for await (const data of request) size += data.length;
  if (request.url == "/") return response.writeHead(200, {"Content-Type": "text/html"}).end(page);
  if (request.url == "/big") return response.end("x".repeat(5e6));
  response.writeHead(200, {"Set-Cookie": "its=own; Domain=localhost"});
  response.end(JSON.stringify({url: request.url, size, ...request.headers}));
}).on("upgrade", (request, socket) => {
  const nonce = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const accept = "Sec-WebSocket-Accept: " + require("crypto").createHash("sha1").update(nonce).digest("base64");
  const head = ["HTTP/1.1 101 OK", "Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Protocol: chat", accept];
  socket.write([...head, "", ""].join("\\r\\n"));
  const unmasked = (frame) => frame.subarray(6).map((byte, at) => byte ^ frame[2 + at % 4]);
  socket.once("data", (frame) => socket.write(Buffer.from([0x81, 4, ...unmasked(frame)])));
}).listen(8080, "127.0.0.1");
"""
SERVE = "node app.js >/dev/null 2>&1 & until curl -so /dev/null localhost:8080; do sleep 0.1; done"


def serving(cast):
    return cast.owner.finish(SERVE, files={"app.js": APP})


def fetch(link, path="/", method="GET", token=True, **options):
    parts = urlsplit(link)
    headers = {"Host": parts.netloc, **options.pop("headers", {})}
    url = f"http://127.0.0.1:{parts.port}{path}"
    if token:
        separator = "&" if "?" in path else "?"
        url += separator + parts.query
    return httpx2.request(method, url, headers=headers, timeout=60, verify=False, **options)


def test_an_approved_port_loads_in_chromium_with_its_websocket_and_stop_closes_it(cast, visit):
    handle = serving(cast)
    page = visit(cast.owner, f"/runs/{handle.id}/")
    page.get_by_role("button", name="Open a port").click()
    page.get_by_label("Port in the sandbox").fill("8080")
    page.get_by_role("button", name="Ask for it").click()
    review = visit(cast.reviewer, f"/approvals/{handle.pending()['id']}/")
    expect(review.get_by_text("The agent's page runs in the viewer's browser.")).to_be_visible()
    settled_button(review).click()

    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open port 8080").click()
    preview = opened.value
    expect(preview.get_by_role("heading")).to_have_text("ping over chat")
    seen = preview.evaluate("fetch('/runs/').then((reply) => reply.json())")
    assert urlsplit(preview.url).hostname.endswith(".localhost")
    assert urlsplit(preview.url).query == ""
    assert seen["url"] == "/runs/"
    assert seen.get("cookie", "its=own") == "its=own"

    cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
    expect(preview.get_by_role("heading")).to_have_text("Closed")
    handle.wait("stopped")
    cast.operator.post(f"/runs/{handle.id}/resume")
    handle.send(SERVE).wait()
    assert preview.reload().status == 403
    assert "preview.opened" in [entry["action"] for entry in cast.audit(handle)]


def test_the_pages_example_gets_a_link_that_works_only_whole_in_time_and_for_one_who_may_see_the_run(cast, server):
    handle = serving(cast)
    program = Program(example("previews.md"), cast.owner, RUN_ID=handle.id)
    approval = program.asks(cast.reviewer)
    assert cast.owner.get(f"/runs/{handle.id}/previews")["data"][0]["url"] is None
    cast.reviewer.decide(approval)
    link = program.finish().strip()

    echo = fetch(link, "/echo?a=1", "POST", content=b"y" * 3 * 2**20, headers={"Cookie": "theirs=1"})
    expected = {"url": "/echo?a=1", "size": 3 * 2**20, "cookie": "theirs=1", "host": "localhost:8080"}
    assert echo.json().items() >= expected.items()
    assert echo.headers.get_list("set-cookie")[0] == "its=own"
    assert fetch(link, "/big").content == b"x" * 5_000_000
    cookie = {"Cookie": urlsplit(link).query}
    assert fetch(link, token=False, headers=cookie).status_code == 200
    refused = [fetch(link, token=False), fetch(link + "0"), fetch(link, "/healthz", token=False)]
    from_others = ({"Origin": "http://port-other.localhost"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"})
    refused += [fetch(link, token=False, headers=cookie | each) for each in from_others]
    assert [each.status_code for each in refused] == [403] * 6

    theirs = cast.operator.get(f"/runs/{handle.id}/previews")["data"][0]["url"]
    assert fetch(theirs).status_code == 200
    cast.operator.user.memberships.all().delete()
    assert fetch(theirs).status_code == 403
    assert fetch(link).status_code == 200
    server.sql("UPDATE approvals_approval SET closed_at = closed_at - interval '31 min' WHERE id = %s", approval["id"])
    assert fetch(link).status_code == 403


def test_a_view_puts_off_suspension_and_expiry_but_not_the_retention_of_a_run_that_never_expires(cast):
    handle = serving(cast)
    cast.owner.post(f"/runs/{handle.id}/previews", port=8080)
    cast.reviewer.decide(handle.pending())
    link = cast.owner.get(f"/runs/{handle.id}/previews")["data"][0]["url"]
    runs = Run.objects.filter(id=handle.id)
    last_use = runs.get().used_at
    assert fetch(link).status_code == 200
    assert runs.get().used_at == last_use
    assert runs.get().idle_since > last_use
    runs.update(expiry_minutes=60)
    assert fetch(link).status_code == 200
    assert runs.get().used_at > last_use


def test_a_burst_of_requests_is_served_while_the_worker_is_slow_to_connect(cast):
    handle = serving(cast)
    cast.owner.post(f"/runs/{handle.id}/previews", port=8080)
    cast.reviewer.decide(handle.pending())
    link = cast.owner.get(f"/runs/{handle.id}/previews")["data"][0]["url"]
    assert fetch(link).status_code == 200
    with ThreadPoolExecutor(30) as threads:
        with writing(handle.id):  # each connection notes the run's use, and so waits for this lock
            replies = [threads.submit(fetch, link) for _ in range(30)]
            wait(replies, timeout=3)
        assert [reply.result().status_code for reply in replies] == [200] * 30


def test_a_denied_closed_or_empty_port_says_so(cast):
    handle = cast.owner.finish("true")
    path = f"/runs/{handle.id}/previews"
    cast.owner.post(path, port=9000)
    cast.reviewer.decide(handle.pending(), "deny", reason="No need.")
    cast.owner.post(path, port=9000)
    cast.reviewer.decide(handle.pending())
    denied, opened = cast.owner.get(path)["data"]
    assert "No need." in denied["denial"]
    assert denied["url"] is None
    assert "Nothing in the sandbox listens on port 9000" in eventually(lambda: fetch(opened["url"]).text)
    cast.owner.http.delete(f"/api/v1{path}/{opened['id']}")
    assert fetch(opened["url"]).status_code == 403
    cast.set_policy(approval_policy="never")
    assert cast.owner.post(path, port=9001).status_code == 403
    assert cast.owner.post(path, port=31280).status_code == 400


def test_previews_need_a_domain_that_is_not_the_dashboards():
    assert preview_url("", "http://127.0.0.1:8000") == "http://*.localhost:8000"
    assert preview_url("", "https://gate.example.com") == ""
    assert preview_url("https://*.Other.co.uk/", "https://gate.example.co.uk") == "https://*.other.co.uk"
    for given in ("https://*.previews.example.com", "https://*.gate.example.com:8443", "https://example.net"):
        with pytest.raises(ValueError, match="must"):
            preview_url(given, "https://gate.example.com")
