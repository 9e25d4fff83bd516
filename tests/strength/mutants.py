"""Puts one wrong operator at a time into the Verilog, and runs the tests until one fails.

All mutants lie in one build, and the variable DISC_MUTANT wakes one.
The status is 1 if under 95% are caught, or with another seed than 0 under 92%.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol
from mutations import choose, equivalent, implanted
from scope import ARGUMENTS, TESTS, Scope, write_figure

from disc.device import DeviceOptions, open_device
from disc_sim.benches import runner

TARGET, TARGET_OF_OTHER_SEEDS = 0.95, 0.92
BENCHES = {
    "test_array.py::test_array_matches_golden[tiny]": "disc_array",
    "test_vector.py::test_vector_unit_matches_golden[tiny]": "disc_vector",
    "test_sequencer.py::test_sequencer_follows_the_isa[tiny]": "disc_sequencer",
    "test_dma.py::test_dma[tiny]": "disc_dma",
    "test_registers.py::test_registers_follow_the_map[tiny]": "disc_registers",
    "test_registers.py::test_registers_follow_the_map[four cores]": "disc_registers",
    "test_reals.py::test_operators_match_golden": "disc",
}
"""Those of the designs' units, and each unit's name in the whole design."""
_FORK = multiprocessing.get_context("fork")


class Hunt(Scope):
    def __init__(self, options):
        self.options, self.survivors, self.counted = options, [], 0

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items):
        """A bench runs even if it is slow."""
        benches = [item for item in items if _unit_of(item)]
        yield
        items += [item for item in benches if item not in items]

    def pytest_runtestloop(self, session):
        self.mutants = choose(self.designs, self.options.count, self.options.seed)
        harmless = equivalent(self.designs, self.mutants)
        print("", *(f"{n} is equivalent: {self.mutants[n]}" for n in sorted(harmless)), sep="\n")
        for index, design in enumerate(self.designs):
            for name, text in design.items():
                own = {
                    n: each for n, each in self.mutants.items() if (each.design, each.file) == (index, name)
                }
                design[name] = implanted(text, own)
        chosen = [n for n in self.options.only or self.mutants if n not in harmless]
        self.counted = len(chosen)
        seconds, kills, running = self._baseline(session.items), Counter(), {}
        while chosen or running:
            while chosen and len(running) < self.options.jobs:
                own = seconds[number := chosen.pop(0)]
                order = sorted(own, key=lambda item: own[item] / (kills[item] + 0.1 + bool(_unit_of(item))))
                reached = _FORK.Value("i", lock=False)
                process = _FORK.Process(target=self._attack, args=(number, order, own, reached))
                process.start()
                running[process.sentinel] = process, number, order, reached
            for sentinel in wait(running):
                process, number, order, reached = running.pop(sentinel)
                process.join()
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # a bench's simulator that hangs
                if process.exitcode:
                    kills[order[reached.value]] += 1
                else:
                    self.survivors.append(number)
                verdict = f"caught by {order[reached.value].name}" if process.exitcode else "SURVIVED"
                print(f"{number} {verdict}: {self.mutants[number]}", flush=True)
        return True

    def _baseline(self, items):
        """For each mutant, the tests that meet it and their times. Without a mutant all must pass."""
        os.environ["DISC_MUTANT"], seconds = "0", defaultdict(dict)
        for config in self.configs:
            open_device("rtl", config, 1, DeviceOptions()).close()  # builds it
        self._build, runner.build_simulator = runner.build_simulator, self._build_bench
        for item in items:
            self.used, self._met, began = set(), [], time.monotonic()
            for report in self._run(item):
                assert not report.failed, report.longreprtext
            for number, mutant in self.mutants.items():
                if mutant.design in self.used or number in self._met:
                    seconds[number][item] = time.monotonic() - began
        return seconds

    def _run(self, item, after=None):
        self._unit = _unit_of(item)
        return runtestprotocol(item, log=False, nextitem=after)

    def _build_bench(self, top, files, visible):
        mutated = {}
        for name, text in files.items():
            whole = name.replace(top, self._unit, 1)
            own = {n: each for n, each in self.mutants.items() if each.file == whole and each.fits(text)}
            mutated[name] = implanted(text, own)
            self._met += own
        return self._build(top, mutated, visible)

    def _attack(self, number, order, seconds, reached):
        """A hang counts as a failure."""
        os.setpgrp()
        os.environ["DISC_MUTANT"] = str(number)
        os.environ[runner.RESULTS_VARIABLE] += f"/mutant-{number}"
        for reached.value, (item, after) in enumerate(zip(order, [*order[1:], None], strict=True)):
            signal.alarm(round(10 + 5 * seconds[item]))
            if any(report.failed for report in self._run(item, after)):
                os._exit(1)
        os._exit(0)


def _unit_of(item):
    return BENCHES.get(item.nodeid.rpartition("/")[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", type=int, nargs="*", help="the numbers of some mutants")
    for name, default in (("count", 100), ("seed", 0), ("jobs", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    benches = (str(TESTS / "hw" / each) for each in BENCHES)
    if status := pytest.main([*benches, *ARGUMENTS, "-s"], [hunt := Hunt(options)]):
        return status
    share = 1 - len(hunt.survivors) / max(hunt.counted, 1)
    print(f"{share:.1%} of {hunt.counted} caught; survivors: {sorted(hunt.survivors)}")
    row = "Mutants that are caught" + f", seed {options.seed}" * bool(options.seed)
    write_figure(options.json, row, share, hunt.counted)
    return share < (TARGET_OF_OTHER_SEEDS if options.seed else TARGET)


if __name__ == "__main__":
    sys.exit(main())
