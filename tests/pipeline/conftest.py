"""Fixtures for whole runs."""

import pytest


@pytest.fixture
def run(helmray, ray_cluster):
    """`helmray run` into ./results, which must end with the given status."""

    def run(*arguments, status=0):
        finished = helmray("run", *arguments)
        assert finished.status == status, finished.err
        return finished

    return run
