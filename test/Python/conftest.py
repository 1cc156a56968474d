import pytest


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """For tests that are not about the cache, so that each model is compiled once."""
    return tmp_path_factory.mktemp("cache")
