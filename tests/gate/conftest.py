import pytest

from tests.support.rules import Company


@pytest.fixture
def company(kit):
    return Company(kit)
