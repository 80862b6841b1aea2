"""What the suite's speed rests on, and would lose in silence."""

from tests.support.forks import PRELOADED, python


def test_a_fork_begins_with_every_module_that_is_listed(forks):
    """The server that forks passes over a module that has been moved."""
    assert python("-c", f"import sys; assert not {set(PRELOADED)} - set(sys.modules)").wait() == 0
