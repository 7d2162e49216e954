import pytest

from apps.core.preview_domain import preview_url


@pytest.mark.parametrize(
    ("previews", "dashboard"),
    [
        ("previews.go.eu", "sandgate.go.eu"),
        ("previews.example.com", "gate.example.com."),
        ("previews.corp.internal", "gate.corp.internal"),
        ("previews.xn--bcher-kva.de", "gate.bücher.de"),
        ("github.io", "port-1.github.io"),
        ("previews.gate", "gate"),
    ],
)
def test_previews_on_the_dashboards_site_are_refused(previews, dashboard):
    with pytest.raises(ValueError, match="another domain"):
        preview_url(f"https://*.{previews}", f"https://{dashboard}")


@pytest.mark.parametrize(
    ("previews", "dashboard"),
    [
        ("previews.ltd.uk", "gate.ltd.uk"),
        ("previews.duckdns.org", "gate.duckdns.org"),
        ("example.net", "10.0.0.1"),
        ("localhost", "localhost"),
    ],
)
def test_previews_on_another_site_are_accepted(previews, dashboard):
    assert preview_url(f"https://*.{previews}", f"https://{dashboard}") == f"https://*.{previews}"
