"""The counters of a group of cores, from their runs.

Cores leave each `sync` together, so a phase lasts as long as its slowest core, and no less than the
ports and the memory need for all their bytes. Where transfers compete, a short job is timed burst by
burst on all cores together, and a long one on a few cores apart. The first of those has its share
of the bandwidth, as if all were in step. The others are slowed by the mean demand.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from disc.config import Config
from disc.device import DeviceOptions
from disc.isa.buffers import PLANES
from disc.isa.registers import COUNTERS
from disc.numbers.formats import Integers
from disc_sim.model.attribution import ByLayer
from disc_sim.model.causes import Demand
from disc_sim.model.contention import Contention
from disc_sim.model.coupled import run_in_step, run_together
from disc_sim.model.events import EVENTS
from disc_sim.model.queues import Queues

_MOST_SAMPLED = 4
_MOST_COUPLED = 100_000  # events of all cores, which take a few seconds to time burst by burst
_SETUP_MATTERS_LESS = 4  # than a pass, as it runs only once


@dataclass(frozen=True)
class CoreRun:
    counters: ByLayer
    moved: dict[int, float]
    """The external bytes of each transfer, by its position."""
    moved_layers: Integers
    """Of each of those."""
    last_layers: Integers
    """Of each phase."""
    cycles: NDArray[np.float64]
    """Of each phase."""
    demand: Demand
    timed_events: int
    """Commands, and batches of bursts."""
    events: float
    """With those that the timed ones stand for."""


_RunCore = Callable[[int, Queues, bool], CoreRun]
"""Takes a rank, its queues, and whether the middle of a loop may be skipped."""


def _sampled_ranks(cores: int) -> list[int]:
    """All of a small group. The cores of a large one have nearly equal shares, so a few stand for it."""
    return sorted({int(rank) for rank in np.linspace(0, cores - 1, _MOST_SAMPLED).round()})


def group_counters(
    run_core: _RunCore, working: NDArray[np.bool_], config: Config, memory: DeviceOptions, is_setup: bool
) -> tuple[ByLayer, dict[int, float]]:
    """As a `CoreRun`'s, for all cores. Any other group is taken to move as many bytes.

    `working` says by layer and rank which cores have any work.
    """
    most_coupled = _MOST_COUPLED // _SETUP_MATTERS_LESS if is_setup else _MOST_COUPLED
    cores, (by_rank, coupled) = working.shape[1], _runs(run_core, working, config, memory, most_coupled)
    runs, weights = list(by_rank.values()), _weights(working, list(by_rank))
    slowest = np.max([run.cycles for run in runs], 0)

    def least_cycles(weights: NDArray[np.float64]) -> NDArray[np.float64]:
        demands = (
            run.demand.by_phase(len(slowest), own / cores) for run, own in zip(runs, weights.T, strict=True)
        )
        return Contention.of_core(config, 0).least_cycles(np.sum(list(demands), 0)).max(1)

    # Idle cores fetch their instructions just as the others wait for their first loads.
    delayed = slowest + least_cycles(weights * ~working[:, list(by_rank)])
    phases = slowest if coupled else np.maximum(delayed, least_cycles(weights))
    found = {name: (weights.T * [run.counters[name] for run in runs]).sum(0) for name in runs[0].counters}
    found["cycles"] = cores * np.mean([run.counters["cycles"] for run in runs], 0)  # idle cores have them too
    found["tokens_selected"] = runs[0].counters["tokens_selected"]

    def at_ends(cycles: NDArray[np.float64]) -> NDArray[np.float64]:
        return cores * np.bincount(runs[0].last_layers, cycles, len(found["cycles"]))

    for_memory = at_ends(phases - slowest)
    for_others = at_ends(slowest - np.mean([run.cycles for run in runs], 0))
    found["memory_waits"] += for_memory
    found["core_cycles"] = found.pop("cycles") + for_others + for_memory
    found["working"] -= found.pop("shared")
    products = found["working"] * PLANES * config.lanes * config.width
    found["imbalance"] = products - found["useful"] - found["padding"]
    accounted = found["working"] + found["memory_waits"] + found["vector_waits"]
    found["control_waits"] = found["core_cycles"] - accounted
    found["sync_waits"] = np.minimum(found["sync_waits"] + for_others, found["control_waits"].clip(0))
    moved: dict[int, float] = defaultdict(float)
    for run, own in zip(runs, weights.T, strict=True):
        for (position, size), weight in zip(run.moved.items(), own[run.moved_layers].tolist(), strict=True):
            moved[position] += size * weight
    return found, moved


def _weights(working: NDArray[np.bool_], ranks: list[int]) -> NDArray[np.float64]:
    """By layer, the cores that each of the ranks stands for: working ones, or idle ones."""
    sampled = working[:, ranks]
    weights = sum(
        (sampled == kind)
        * (working == kind).sum(1, keepdims=True)
        / (sampled == kind).sum(1, keepdims=True).clip(1)
        for kind in (True, False)
    )
    return np.asarray(weights)


def _runs(
    run_core: _RunCore, working: NDArray[np.bool_], config: Config, memory: DeviceOptions, most_coupled: int
) -> tuple[dict[int, CoreRun], bool]:
    """By rank, those that stand for the group, and whether they were timed together."""

    def apart(rank: int, busy: NDArray[np.float64] | None = None) -> CoreRun:
        return run_core(
            rank, Queues(config, memory, replace(Contention.of_core(config, rank), busy=busy)), True
        )

    cores, alone, own_ports = working.shape[1], config.cores == 1, config.port_count == config.cores
    if own_ports and not memory.memory.bandwidth and not config.axes:
        return {rank: apart(rank) for rank in _sampled_ranks(cores)}, False
    first = run_in_step(lambda queues: run_core(0, queues, True), config, memory) if own_ports else apart(0)
    share = working.mean(1)[first.demand.layers].mean()  # of the cores that make the first one's transfers
    # A core that skipped iterations would lose step with the others.
    if (first.timed_events if alone else first.events * config.cores * share) <= most_coupled:
        runs = run_together(lambda rank, queues: run_core(rank, queues, alone), cores, config, memory)
        return dict(enumerate(runs)), True
    demand = first.demand.by_phase(len(first.cycles), working.mean(1))
    busy = Contention.of_core(config, 0).settled(first.cycles, demand).busy
    return {
        rank: first if own_ports and not rank else apart(rank, busy) for rank in _sampled_ranks(cores)
    }, False


def totals(by_layer: ByLayer, cores: int, config: Config) -> dict[str, int]:
    """Rounded so that the six causes sum to the cycles."""
    found = {name: float(each.sum()) for name, each in by_layer.items()}
    counters = {name: round(found.get(name, 0)) for name in (*COUNTERS, *EVENTS)}
    working = round(found["working"])
    products = working * PLANES * config.lanes * config.width
    counters["imbalance"] = max(products - counters["useful"] - counters["padding"], 0)
    counters["useful"] = products - counters["padding"] - counters["imbalance"]
    accounted = working + counters["memory_waits"] + counters["vector_waits"]
    counters["cycles"] = max(round(found["core_cycles"] / cores), -(-accounted // cores))
    counters["core_cycles"] = cores * counters["cycles"]
    counters["control_waits"] = counters["core_cycles"] - accounted
    return counters
