"""The programs in /usr run with their settings, and a run's variables reach them."""

from pathlib import Path

import pytest

from apps.core import programs

OWN_ADDRESSES = ("0.0.0.0", "[::]", "[::1]", "localhost", "127.0.0.1", "127.0.1.1", "sandbox", "app.localhost")


def test_a_sandbox_knows_its_system_and_has_ripgrep(cast):
    handle = cast.owner.finish(
        "cat /etc/os-release\nrg -n needle .\nbash -lc 'command -v apply_patch'", files={"a": "needle"}
    )
    assert handle.outputs == [Path("/etc/os-release").read_text(), "./a:1:needle\n", "/run/sandgate/bin/apply_patch\n"]


@pytest.mark.slow
def test_java_maven_fonts_and_chromium_work(cast):
    source = 'class A { public static void main(String[] a) { System.out.println("hello"); } }'
    address = "data:text/html,<script>document.write(6*7)</script>"
    chromium = f"{programs.chromium()} --headless --no-sandbox --dump-dom '{address}'"
    commands = ["java A.java", "mvn -v", "fc-match sans-serif", f"{chromium} 2>/dev/null"]
    java, maven, font, page = cast.owner.finish("\n".join(commands), files={"A.java": source}).outputs
    assert java == "hello\n"
    assert "Apache Maven" in maven
    assert "Sans" in font
    assert "</script></head><body>42" in page


def test_each_address_that_a_dev_server_prints_reaches_it(cast):
    serve = (
        "python3 -m http.server --bind :: 8000 2>/dev/null >&2 & until curl -so /dev/null localhost:8000; do :; done"
    )
    urls = [f"http://{host}:8000/page" for host in OWN_ADDRESSES]
    node = f"node -e 'for (const url of {urls[:-1]}) fetch(url).then(r => r.text()).then(console.log)'"
    python = f"python3 -c 'import urllib.request as r; print(r.urlopen(\"{urls[0]}\").read().decode())'"
    commands = [serve, f"curl -sSg {' '.join(urls)}", node.replace("'http", '"http').replace("page'", 'page"'), python]
    handle = cast.owner.finish("\n".join(commands), files={"page": "up"})
    assert handle.outputs[1:] == ["up" * len(urls), "up\n" * (len(urls) - 1), "up\n"]
    assert handle.connections == []


@pytest.mark.parametrize(
    ("given", "start", "end"),
    [
        ("/workspace/bin", "/workspace/bin:/home/agent/.local/bin:", ":/run/sandgate/bin"),
        ("~/go/bin:$PATH:/workspace/bin", "/home/agent/go/bin:/home/agent/.local/bin:", ":/workspace/bin"),
    ],
)
def test_a_runs_own_path_is_added_to_the_usual_one(cast, given, start, end):
    setup = ["mkdir bin; printf '#!/bin/sh\\necho mine' > bin/tool; chmod +x bin/tool"]
    output, path = cast.owner.finish("tool\nprintf %s $PATH", env={"PATH": given}, setup=setup).outputs
    assert output == "mine\n"
    assert path.startswith(start)
    assert path.endswith(end)


def test_a_program_on_the_runs_own_path_is_pinned(cast):
    setup = ["mkdir bin; printf '#!/bin/sh\\necho mine' > bin/tool; chmod +x bin/tool"]
    approval = cast.owner.start("!tool", env={"PATH": "$PATH:/workspace/bin"}, setup=setup).pending()
    assert "bin/tool" in str(approval["action"]["pins"])
