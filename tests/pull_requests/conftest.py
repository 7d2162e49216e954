import pytest

from tests.support.pull_requests import Proposer


@pytest.fixture
def proposer(cast, upstream, gitea):
    return Proposer(cast, upstream, gitea)
