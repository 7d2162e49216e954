"""Finding out the tools' registries. Nothing here connects to one."""

import contextlib
import os
import socketserver
import subprocess
import threading

import pytest
from django.core.exceptions import ImproperlyConfigured

from apps.core.host_names import Destination
from apps.egress import mirrors, registries
from apps.environments.config_types import EnvironmentConfig
from apps.environments.toolchain_layouts import layout_of
from config.variables import web_addresses
from tests.support.toolchains import SECRET, closed_home, conda_tools, rust_in
from tests.support.upstream import write_files


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The home of a server whose tools have no settings yet."""
    for name in list(os.environ):
        if name.upper().startswith(("UV_", "GO", "CARGO_", "XDG_CONFIG", "NPM_CONFIG", "PIP_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    registries._ask_tools.cache_clear()
    yield tmp_path
    registries._ask_tools.cache_clear()


def hosts(variables=None, more=()):
    destinations = registries.configured().destinations(EnvironmentConfig(variables=variables or {}), more)
    return {destination.entry for destination in destinations}


def test_each_tools_mirror_and_each_listed_registry_counts_without_its_login(home, monkeypatch, settings):
    login = f"https://me:{SECRET}@"
    files = {
        ".config/uv/uv.toml": f'[[index]]\nurl = "{login}uv.test/simple"\ndefault = true',
        ".cargo/config.toml": f'[registries.ours]\nindex = "sparse+{login}crates.test/"\ntoken = "{SECRET}"',
        ".m2/settings.xml": f"""<settings xmlns="urn:maven"><mirrors><mirror>
            <id>ours</id><mirrorOf>*</mirrorOf><url>{login}${{env.MIRROR}}/m2</url></mirror></mirrors></settings>""",
        ".npmrc": f"registry=https://npm.test/\n//npm.test/:_authToken={SECRET}",
    }
    write_files(home, files)
    monkeypatch.setenv("MIRROR", "maven.test")
    monkeypatch.setenv("GOPROXY", f"{login}go.test,{login}go2.test:8443/go|direct")
    monkeypatch.setenv("GOSUMDB", "sums.test+0123+key")
    monkeypatch.setenv("SANDGATE_REGISTRIES", "listed.test, http://plain.test:8080/gems")
    settings.REGISTRIES = web_addresses("SANDGATE_REGISTRIES")
    of_tools = {"uv.test", "crates.test", "maven.test", "npm.test", "go.test", "go2.test:8443", "sums.test"}
    assert of_tools | {"listed.test", "plain.test:8080"} <= hosts()
    assert SECRET not in repr(registries.configured())
    assert hosts({"GOPROXY": "https://own.test"}) ^ hosts() == {"own.test", "go.test", "go2.test:8443"}


def test_one_tools_malformed_settings_cost_no_other_its_mirror(home):
    files = {
        ".cargo/config.toml": "source = 3",
        ".m2/settings.xml": "<settings",
        ".npmrc": "registry=https://npm.test/",
    }
    write_files(home, files)
    assert "npm.test" in hosts()


def test_uv_is_left_to_its_projects_settings_when_the_server_has_no_mirror(home):
    assert set(mirrors.of_python().variables) == {"PIP_INDEX_URL"}


@pytest.mark.parametrize("value", ["*.example.com", "ftp://files.test", "good.test bad.test:0"])
def test_a_bad_entry_in_the_setting_is_named(monkeypatch, value):
    monkeypatch.setenv("SANDGATE_REGISTRIES", value)
    with pytest.raises(ImproperlyConfigured, match=r"Entry \d of SANDGATE_REGISTRIES"):
        web_addresses("SANDGATE_REGISTRIES")


@contextlib.contextmanager
def refusing_proxy():
    """Yield its port, and the destinations that it has refused."""
    wanted = set()

    class Refusal(socketserver.StreamRequestHandler):
        def handle(self):
            wanted.add(Destination.parse(self.rfile.readline().split()[1].decode(), default_port=443).entry)
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refusal) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1], wanted
        server.shutdown()


@pytest.mark.slow
def test_the_hosts_that_each_tool_asks_its_proxy_for_are_known(monkeypatch, request):
    layouts = [layout_of(str(conda_tools())), layout_of(str(rust_in(closed_home())))]
    home = request.getfixturevalue("home")
    monkeypatch.setenv("PATH", os.defpath)  # so that only the listing makes Gradle, Go and cargo known
    known = hosts(more=registries.of_toolchains(layouts))
    files = {
        "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\ngreeter = "1"',
        "src/main.rs": "",
        "proxy.xml": """<settings><proxies><proxy>
            <protocol>https</protocol><host>127.0.0.1</host><port>PORT</port>
        </proxy></proxies></settings>""",
        "settings.gradle": """
            println([ArtifactRepositoryContainer.MAVEN_CENTRAL_URL, ArtifactRepositoryContainer.GOOGLE_URL].join(' '))
            println(pluginManagement.repositories.gradlePluginPortal().url)
        """,
    }
    write_files(home, files)
    path = ":".join([*layouts[0].bin_folders, *layouts[1].bin_folders, os.defpath])
    variables = {"HOME": str(home), "PATH": path, **layouts[1].variables}
    commands = [
        "cargo fetch --config net.retry=0",
        "go list -m example.test/greeter@latest",
        "uv pip install --target packages greeter",
        "pnpm add --fetch-retries=0 greeter",
        "mvn --settings proxy.xml -Dmaven.repo.local=m2 test:greeter:1:greet",
    ]
    for command in commands:
        with refusing_proxy() as (port, wanted):
            write_files(home, {"proxy.xml": files["proxy.xml"].replace("PORT", str(port))})
            proxied = {
                **variables,
                "HTTPS_PROXY": f"http://127.0.0.1:{port}",
                "UV_HTTP_RETRIES": "0",
            }
            subprocess.run(command, shell=True, cwd=home, env=proxied, capture_output=True, timeout=120, check=False)
        assert wanted, command
        assert wanted <= known, command
    gradle = ["gradle", "--offline", "--no-daemon", "--quiet", "--gradle-user-home", "gradle", "--dry-run", "help"]
    printed = subprocess.check_output(gradle, cwd=home, env=variables, text=True).split()[:3]
    assert {Destination.of_url(url).entry for url in printed} <= known


def test_setup_reaches_other_tools_registries_only_where_the_policy_lets_them_be_read(cast, upstream):
    fetch = f"curl -sS {upstream.url('other.test')}"
    options = {"setup": [f"{fetch} > got; true"], "env": {"GOPROXY": upstream.url("other.test")}}
    cast.set_policy(network=upstream.network(unlisted="deny"))
    assert cast.owner.finish("cat got", **options).outputs[-1] == ""
    cast.set_policy(network=upstream.network(unlisted="deny", registries=True))
    assert cast.owner.finish("cat got", **options).outputs[-1] == "hello\n"
