from contextlib import ExitStack

import pytest

from tools.mock_api import Mock, serving


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(serving(Mock(**settings)))
