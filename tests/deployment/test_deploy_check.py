import pytest

from tests.support.installation import Installation

pytestmark = pytest.mark.slow


def check(public_url):
    return Installation(environment={"SANDGATE_PUBLIC_URL": public_url}).run(
        "check", "--deploy", "--fail-level", "WARNING"
    )


@pytest.mark.parametrize("public_url", ["", "https://gate.example"])
def test_the_deployment_check_passes_with_tls_and_on_loopback(public_url):
    result = check(public_url)
    assert result.returncode == 0, result.stderr


def test_it_warns_of_plain_http_on_a_network():
    result = check("http://gate.example")
    assert result.returncode == 1
    assert "security.W012" in result.stderr
