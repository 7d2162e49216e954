import contextlib

import pytest

from tests.support.forge_stand_ins import GitHub, GitLab
from tests.support.pull_requests import Proposer


@pytest.fixture
def proposer(cast, upstream, gitea):
    return Proposer(cast, upstream, gitea)


@pytest.fixture
def github(upstream):
    with contextlib.closing(GitHub(upstream)) as forge:
        yield forge


@pytest.fixture
def gitlab(upstream):
    with contextlib.closing(GitLab(upstream)) as forge:
        yield forge
