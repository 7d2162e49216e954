"""Real tools build and test projects in the default sandbox, with packages from the mirrors that the server uses."""

import json
import os

import pytest

from tests.support.clients import Caller
from tests.support.installation import Installation
from tests.support.toolchains import (
    SECRET,
    closed_home,
    conda_tools,
    debians_version,
    publish_packages,
    pyenv_or_its_layout,
    rust_in,
)
from tests.support.upstream import write_files

pytestmark = pytest.mark.slow

JAVA_SOURCES = {
    "src/main/java/Sum.java": "public class Sum { static int of(int a, int b) { return a + b; } }",
    "src/test/java/SumTest.java": """public class SumTest {
        @org.junit.Test public void adds() { org.junit.Assert.assertEquals(3, Sum.of(1, 2)); }
    }""",
}


@pytest.fixture(scope="module")
def home(upstream_server):
    """The server's home folder. Each tool's settings there name a mirror, with a login."""
    publish_packages(upstream_server)
    maven, cargo = (
        upstream_server.url(f"me:{SECRET}@{host}", path)
        for host, path in (("maven.test", "/files/maven"), ("crates.test", "/files/cargo/"))
    )
    files = {
        ".m2/settings.xml": f"""<settings>
            <servers><server><id>ours</id><username>me</username><password>{SECRET}</password></server></servers>
            <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>{maven}</url></mirror></mirrors>
        </settings>""",
        ".cargo/config.toml": f'[source.crates-io]\nreplace-with = "ours"\n[source.ours]\nregistry = "sparse+{cargo}"',
        ".cargo/credentials.toml": f'[registry]\ntoken = "{SECRET}"',
    }
    return write_files(closed_home(), files)


@pytest.fixture(scope="module")
def sandgate(home, upstream_server):
    environment = {
        "HOME": str(home),
        "CARGO_HOME": str(home / ".cargo"),
        "SANDGATE_EXTRA_CA_FILE": str(upstream_server.ca_file),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_EXTRA_INDEX_URL": "",
        "PIP_INDEX_URL": upstream_server.url(f"me:{SECRET}@pypi.test", "/simple"),
        "npm_config_registry": upstream_server.url("npm.test", "/npm/"),
        "GOPROXY": upstream_server.url(f"me:{SECRET}@go.test", "/files/go"),
        "GOSUMDB": "off",
    }
    with Installation(environment=environment) as installation:
        yield installation


@pytest.fixture(scope="module")
def admin(sandgate, home, upstream_server):
    admin = Caller.from_command_line(sandgate, "builder", "admin")
    sandgate.cli("add_toolchain", conda_tools())
    sandgate.cli("add_toolchain", rust_in(home))
    admin.put("/projects/default/policy", network=upstream_server.network(registries=True))
    return admin


@pytest.fixture
def build(admin, upstream):
    def run(command, files, registry, **options):
        """Return the output of a command that must succeed, unasked, and download only from the registry."""
        handle = admin.start(command, files=files, network="enabled", **options).wait(seconds=240)
        [call] = [call for call in handle.calls if call["name"] == "exec_command"]
        output = handle.output(call).decode()
        assert call["exit_code"] == 0, output
        assert handle.approvals == []
        assert {(each["host"], each["verdict"]) for each in handle.connections} == {(registry, "allowed")}
        assert {seen.method for seen in upstream.requests} <= {"GET", "HEAD"}
        assert not any("Authorization" in seen.headers for seen in upstream.requests)
        assert "Picked up" not in output
        return output

    return run


def test_maven_builds_and_tests_a_java_project(build):
    plugins = "".join(
        f"<plugin><artifactId>{name}</artifactId><version>{debians_version(f'org/apache/maven/plugins/{name}')}</version></plugin>"
        for name in ("maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin")
    )
    pom = f"""<project>
        <modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>sum</artifactId><version>1</version>
        <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>
        </properties>
        <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
        </dependencies>
        <build><plugins>{plugins}</plugins></build>
    </project>"""
    output = build("mvn --batch-mode --no-transfer-progress test", {"pom.xml": pom, **JAVA_SOURCES}, "maven.test")
    assert "Tests run: 1, Failures: 0, Errors: 0" in output


def test_gradle_builds_and_tests_a_java_project(build, upstream):
    script = f"""
        plugins {{ id 'java' }}
        repositories {{ maven {{ url = '{upstream.url("maven.test", "/files/maven")}' }} }}
        dependencies {{ testImplementation 'junit:junit:4.x' }}
        test {{ testLogging {{ events 'passed' }} }}
    """
    files = {"build.gradle": script, "settings.gradle": "", **JAVA_SOURCES}
    assert "adds PASSED" in build("gradle test && gradle --stop", files, "maven.test")


def test_any_java_program_uses_the_proxy_and_trusts_it(build, upstream):
    source = """public class A { public static void main(String[] urls) throws Exception {
        new java.net.URL(urls[0]).openStream().transferTo(System.out);
    } }"""
    assert build(f"java A.java {upstream.url('maven.test')}", {"A.java": source}, "maven.test") == "hello\n"


def test_cargo_from_a_closed_home_builds_and_tests_a_project_without_its_owners_login(build, home):
    files = {
        "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\ngreeter = "1"',
        "src/main.rs": 'fn main() {}\n#[test] fn greets() { assert_eq!(greeter::TEXT, "hello from cargo"); }',
    }
    look = f"env; cat /.cargo/* /run/sandgate/*.xml {home}/.cargo/*.toml {home}/.m2/*"
    output = build(f"cargo test && {{ {look}; true; }}", files, "crates.test")
    assert "test greets ... ok" in output
    assert SECRET not in output


def test_go_builds_a_project(build):
    source = 'package main\nimport "example.test/greeter"\nfunc main() { println(greeter.Text) }'
    files = {"go.mod": "module app\ngo 1.21\n", "main.go": source}
    assert build("go get example.test/greeter@v1.0.0 && go run .", files, "go.test").endswith("hello from go\n")


@pytest.mark.parametrize("tool", ["npm", "pnpm"])
def test_a_node_project_installs_and_tests_without_an_audit(build, tool):
    package = {"name": "app", "dependencies": {"greeter": "1.0.0"}, "scripts": {"test": "node test.js"}}
    files = {"app/package.json": json.dumps(package), "app/test.js": "console.log(require('greeter'))"}
    output = build(f"cd app && {tool} install && {tool} test && ls -A ..", files, "npm.test")
    assert "hello from npm" in output
    assert "pnpm-store" not in output
    assert "warn" not in output.lower()


PYTHON_TEST = """import greeter, unittest
class Greeting(unittest.TestCase):
    def test_it(self):
        self.assertIsNone(greeter.main())
"""


@pytest.mark.parametrize(
    "install",
    ["python3 -m venv .venv && .venv/bin/pip install greeter", "uv venv && uv pip install greeter"],
    ids=["pip", "uv"],
)
def test_a_python_project_installs_and_tests(build, install):
    output = build(f"{install} && .venv/bin/python -m unittest", {"test_it.py": PYTHON_TEST}, "pypi.test")
    assert "Ran 1 test" in output
    assert "warning" not in output


def test_pyenvs_python_from_a_closed_home_installs_a_package(build, sandgate, home):
    root, version = pyenv_or_its_layout(home)
    sandgate.cli("add_toolchain", root)
    command = "python3 -m pip install greeter && python3 -m unittest && python3 -c 'import sys; print(sys.prefix)'"
    output = build(command, {"test_it.py": PYTHON_TEST}, "pypi.test", env={"PYENV_VERSION": version})
    assert "Ran 1 test" in output
    assert output.splitlines()[-1] == f"{root}/versions/{version}"


@pytest.mark.usefixtures("admin")
def test_doctor_tries_each_toolchain_in_a_sandbox(sandgate, home):
    report = sandgate.cli("doctor")
    for name in (
        "java",
        "javac",
        "mvn",
        "node",
        *(f"{name} in {conda_tools()}" for name in ("gradle", "go", "uv", "pnpm")),
    ):
        assert f"ok    {name}: runs in a sandbox" in report
    assert "mvn: runs in a sandbox: Apache Maven" in report
    assert f"ok    cargo in {home}" in report
