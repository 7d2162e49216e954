import pytest


@pytest.fixture
def way(request, cast, model):
    """The project's one endpoint is the stand-in, in this way's protocol."""
    request.param.connect(cast, model.url)
    return request.param
