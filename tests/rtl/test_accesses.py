"""A RAM that is read without need changes no result, but takes energy."""

import pytest

import models
from disc.config import PRESETS
from disc.device import DeviceOptions
from disc_sim.accesses import counting_accesses
from equality import WHOLE_METHODS, assert_equal_on

READ_IN_EVERY_CYCLE = ("load_positions", "store_positions", "counts")


@pytest.mark.parametrize("method", ["disc", "dstar"])
def test_no_ram_is_accessed_while_its_unit_waits(method):
    """Within 2%, since a word may pass an empty queue's RAM by."""
    (steps, adapt), bits = WHOLE_METHODS[method], []
    for options in (DeviceOptions(), DeviceOptions(memory_latency=600, stall_seed=1)):
        module = models.awkward_pixart(num_layers=1)
        with counting_accesses() as accessed:
            assert_equal_on(module, PRESETS["tiny"], steps, adapt=adapt, options=options, layers=False)
        bits.append(accessed)
    quick, slow = (
        {path: n for path, n in each.items() if not path.endswith(READ_IN_EVERY_CYCLE)} for each in bits
    )
    assert sum(quick.values()) and slow == pytest.approx(quick, rel=0.02)
