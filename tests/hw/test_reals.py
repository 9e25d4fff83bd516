from disc_sim.benches.reals import Operators
from disc_sim.benches.runner import run_bench


def test_operators_match_golden():
    run_bench(Operators(), "disc_sim.benches.reals")
