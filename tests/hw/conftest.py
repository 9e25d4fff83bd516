import pytest

from disc_sim.benches.activations import Activations


@pytest.fixture(scope="session")
def activations():
    parts = [vars(Activations.of(model)).values() for model in ("demo", "demo-flux")]
    return Activations(*(first + second for first, second in zip(*parts, strict=True)))
