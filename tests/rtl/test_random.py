"""The RTL against golden on the cases of `cases.py`."""

import pytest

from cases import BUILDS, USUAL, case
from disc.config import PRESETS
from equality import assert_equal_on

CASES, QUICK_BELOW = 2000, 10 * BUILDS


def quick(number):
    return number < QUICK_BELOW and number % BUILDS < len(USUAL)


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(number, marks=() if quick(number) else pytest.mark.slow)
        for number in sorted(range(CASES), key=lambda number: number % BUILDS)
    ],
)
def test_case(number):
    chosen = case(number)
    try:
        assert_equal_on(**vars(chosen))
    except Exception as error:
        error.add_note(f"{chosen.config}\n{chosen.options}\n{chosen.steps}")
        error.add_note(f"Repeat it with: .venv/bin/pytest 'tests/rtl/test_random.py::test_case[{number}]'")
        raise


@pytest.mark.slow
@pytest.mark.parametrize("number", range(CASES, CASES + 8))
@pytest.mark.parametrize("preset", ["fpga", "kv260", "paper", "disc-chip", "dstar-chip"])
def test_case_on_the_other_presets_shapes(preset, number):
    """Two cores stand for a chip's."""
    assert_equal_on(**vars(case(number, PRESETS[preset].with_cores(min(PRESETS[preset].cores, 2)))))
