import gc
import weakref
from contextlib import suppress

import pytest

from rpvbnn.sweep.process import uncollected


class Cycle:
    def __init__(self):
        self.itself = self


def test_the_collector_rests_only_inside_the_block():
    with suppress(ImportError), uncollected():
        assert not gc.isenabled()
        garbage = weakref.ref(Cycle())
        raise ImportError
    assert gc.isenabled()
    gc.collect()
    assert garbage() is None


@pytest.mark.parametrize(("change", "undo"), [(gc.disable, gc.enable), (gc.freeze, gc.unfreeze)])
def test_a_users_own_choice_for_the_collector_stays(change, undo):
    change()
    try:
        before = gc.isenabled(), gc.get_freeze_count() > 0
        with uncollected():
            pass
        assert (gc.isenabled(), gc.get_freeze_count() > 0) == before
    finally:
        undo()
