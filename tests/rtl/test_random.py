"""The RTL against golden on the cases of `cases.py`."""

import pytest

from cases import BUILDS, USUAL, case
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
