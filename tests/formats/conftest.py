import pytest

from distmcmc.formats import lazy


@pytest.fixture(params=["eager", "lazy"])
def loading_mode(request, monkeypatch):
    """Run a test twice: with the default limits, and with every image in small lazy chunks."""
    if request.param == "lazy":
        monkeypatch.setattr(lazy, "MAX_EAGER_BYTES", 0)
        monkeypatch.setattr(lazy, "CHUNK_BYTES", 400)
    return request.param
