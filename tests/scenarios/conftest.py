import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Loaders keep what they parse, and a test must neither find an earlier run's nor write to the user's cache."""
    monkeypatch.setenv("HELMRAY_CACHE", str(tmp_path_factory.mktemp("cache")))
