"""A run's PATH, and what makes Java use the proxy, on the backends that have to pass them on."""

import pytest

pytestmark = pytest.mark.slow
FETCH = """public class A { public static void main(String[] urls) throws Exception {
    new java.net.URL(urls[0]).openStream().transferTo(System.out);
} }"""


@pytest.mark.parametrize(("name", "options"), [("executor", ""), ("local-unix", "$GRADLE_OPTS")])
def test_java_on_an_executor_uses_the_proxy_and_trusts_it(cast, upstream, backend_named, name, options):
    cast.set_policy(network=upstream.network(registries=True))
    command = f"java {options} A.java {upstream.url('pypi.test')}"
    handle = backend_named(name).start(command, files={"A.java": FETCH}, network="enabled").wait(seconds=120)
    assert handle.outputs == ["hello\n"]
    assert [each["host"] for each in handle.connections] == ["pypi.test"]


@pytest.mark.parametrize("name", ["local-unix", pytest.param("docker", marks=pytest.mark.backend)])
def test_a_runs_own_path_is_kept(backend_named, name):
    handle = backend_named(name).start("echo $PATH", env={"PATH": "/opt/mine/bin"}).wait()
    assert handle.outputs[0].startswith("/opt/mine/bin:")


@pytest.mark.backend
def test_a_container_gets_mavens_settings_and_javas_trust_store(backend_named):
    commands = ['. /etc/mavenrc; grep -o "<port>[0-9]*" "$2" | uniq', 'head -c 4 "${GRADLE_OPTS##*=}" | od -An -tx1']
    assert backend_named("docker").start("\n".join(commands)).wait().outputs == ["<port>31280\n", " fe ed fe ed\n"]
