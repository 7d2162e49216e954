import json
import os
import subprocess
import sys

import pytest

from apps.core.addresses import is_public
from tests.egress.guarded_proxy import PRIVATE, PUBLIC
from tests.support.namespaces import OFFLINE


def test_only_public_or_mapped_addresses_are_dialled_and_only_allowed_names_looked_up(cast):
    cast.set_policy(network={"unlisted": "allow", "deny": ["denied.test"], "hosts": {"mapped.test": PRIVATE}})
    handle = cast.owner.finish("true", network="enabled")
    # Each host has its status, its number of look-ups, and the addresses at which a stand-in was reached.
    expected = {
        "public.test": [200, 1, [PUBLIC]],
        "rebinding.test": [200, 1, [PUBLIC]],
        PUBLIC: [200, 0, [PUBLIC]],
        "mapped.test": [200, 0, [PRIVATE]],
        **{f"{name}.test": [403, 1, []] for name in ("private", "link-local", "loopback", "wrapped", "mixed")},
        **{host: [403, 0, []] for host in ("denied.test", PRIVATE, f"[::ffff:{PRIVATE}]", "127.0.0.1")},
        "167772167": [400, 0, []],
    }
    command = [*OFFLINE, sys.executable, "-m", "tests.egress.guarded_proxy", handle.id, cast.project.id, *expected]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    output = subprocess.check_output(command, env=environment | {"DJANGO_SETTINGS_MODULE": "config.settings"})
    assert json.loads(output) == expected
    assert "network.hosts" in next(each["remedy"] for each in handle.connections if each["host"] == "private.test")


@pytest.mark.parametrize(
    "address",
    ["0.0.0.0", "100.64.0.1", "172.31.0.1", "::1", "fd00::1", "fe80::1", "64:ff9b::a00:7", "2002:a00:7::", "::a00:7"],
)
def test_private_ranges_and_their_wrapped_forms_are_not_public(address):
    assert not is_public(address)
    assert is_public("2001:db8::1")
    assert is_public("64:ff9b::cb00:7107")
