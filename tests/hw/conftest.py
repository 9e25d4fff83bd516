import pytest

from disc_sim.benches.activations import Activations


@pytest.fixture(scope="session")
def activations():
    return Activations.of("demo", "demo-flux")
