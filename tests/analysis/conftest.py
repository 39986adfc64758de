"""An empty store, in the folder where the commands look for one."""

import pytest

from helmray.store import Store


@pytest.fixture
def store(tmp_path):
    return Store.open(tmp_path / "results", create=True)
