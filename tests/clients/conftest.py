"""These tests need other projects' clients, which `make test-clients` installs beside them."""

import os
from unittest.mock import patch

import pytest

from signoff.temporal.embedded import fetch


@pytest.fixture(scope="session")
def node():
    with patch.dict(os.environ, PATH=""):  # The conformance suite needs a newer one than Debian's.
        return fetch("node", "nodejs")
