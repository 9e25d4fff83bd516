"""Cores that are timed together, since their transfers meet in a `Fabric`.

Each sequencer is a coroutine. It runs ahead until it needs the end of a transfer that is not yet known.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

from greenlet import getcurrent, greenlet

from disc.config import Config
from disc.device import DeviceOptions
from disc.isa.instructions import QUEUE_DEPTH
from disc.isa.sharers import ranks as sharing_ranks
from disc_hw.fabric import Router
from disc_hw.top import Top
from disc_sim.model import queues
from disc_sim.model.code import ARRAY, LOAD, STORE, Command
from disc_sim.model.contention import READS, WRITES, Contention
from disc_sim.model.cost import Cost
from disc_sim.model.fabric import Fabric, Port, Stream, Transfer
from disc_sim.model.queues import Queues

_RUNS_IN_FLIGHT, _ROUGH_RUNS_IN_FLIGHT = 4, 2
_FINER_ON_SHARED_PORTS = 4
_Result = TypeVar("_Result")


def batch_of(config: Config) -> int:
    """The most bursts that `run_together` times as one."""
    return max(config.bursts // _RUNS_IN_FLIGHT, 1)


def run_in_step(job: Callable[[Queues], _Result], config: Config, memory: DeviceOptions) -> _Result:
    """Call `job` on one core, as if all that work did the same at once, each on a port of its own."""
    batch = max(config.bursts // _ROUGH_RUNS_IN_FLIGHT, 1)
    fabric, results, group = Fabric(memory.memory.sustained), [], []
    streams = {unit: [Stream(fabric, Port(), config.bursts, batch)] for unit in (LOAD, STORE)}

    class InStep(CoupledQueues):
        def _at_memory(self, cost: Cost, layer: int) -> Cost:
            cores = max(config.cores * self.working[layer], 1)
            return cost._replace(external_bytes=cores * cost.external_bytes) if cost.external_bytes else cost

    group.append(
        InStep(
            config, memory, fabric, lambda unit, _: streams[unit], group, lambda own: results.append(job(own))
        )
    )
    group[0].advance()
    fabric.run()
    return results[0]


def run_together(
    job: Callable[[int, Queues], _Result], cores: int, config: Config, memory: DeviceOptions
) -> list[_Result]:
    """Call `job` with each rank, in every group of so many `cores`. Returns the first group's results."""
    fabric, batch = Fabric(memory.memory.sustained), batch_of(config)
    if config.port_count < config.cores:  # its arbiter grants single bursts, and whole runs would hide that
        batch = max(batch // _FINER_ON_SHARED_PORTS, 1)
    ports = {unit: [Port() for _ in range(config.port_count)] for unit in (LOAD, STORE)}
    groups: list[list[CoupledQueues]] = [[] for _ in range(config.cores // cores)]
    results: dict[int, _Result] = {}

    @cache
    def streams(unit: int, indices: tuple[int, ...]) -> Sequence[Stream]:
        if len(indices) != 1:
            return [streams(unit, (index,))[0] for index in indices]
        return [Stream(fabric, ports[unit][indices[0] % config.port_count], config.bursts, batch)]

    @cache
    def sharing(index: int, unit: int, sharers: int) -> Sequence[Stream]:
        rank = index % cores
        return streams(unit, tuple(index - rank + each for each in sharing_ranks(sharers, rank)))

    def run(index: int, own: Queues) -> None:
        results[index] = job(index % cores, own)

    for index in range(len(groups) * cores):
        group = groups[index // cores]
        group.append(
            CoupledQueues(config, memory, fabric, partial(sharing, index), group, partial(run, index))
        )
    for core in (each for group in groups for each in group):
        core.advance()
    fabric.run()
    assert len(results) == len(groups) * cores, "the modelled cores wait for each other"
    return [results[rank] for rank in range(cores)]


class CoupledQueues(Queues):
    """`sharing` takes a unit and a transfer's sharers, and gives the streams that make it together."""

    def __init__(
        self,
        config: Config,
        memory: DeviceOptions,
        fabric: Fabric,
        sharing: Callable[[int, int], Sequence[Stream]],
        group: list["CoupledQueues"],
        job: Callable[[Queues], object],
    ) -> None:
        super().__init__(config, memory, Contention((1, 1, 1)))
        self._fabric, self._sharing, self._group = fabric, sharing, group
        self._streams = {unit: sharing(unit, 0)[0] for unit in (LOAD, STORE)}
        self._sequencer, self._clock = greenlet(partial(job, self)), getcurrent()
        self._awaited: Callable[[], object] = lambda: True
        self._meeting: tuple[float, int, int] | None = None
        """Of a `sync` that this core has not reached yet: its cycle, and the loads and stores before it."""
        self._syncs = 0
        self.arrivals: list[float] = []
        """The `releases` as they would be if this core were the last."""

    def advance(self) -> None:
        """Do all that what is known by now allows."""
        if not self._sequencer.dead and self._awaited():
            self._sequencer.switch()
        for unit in self._streams:
            while self._untimed[unit] and self._are_known(self._untimed[unit][0][1]):
                self._start(unit)
        if (meeting := self._meeting) and self._knows(LOAD, meeting[1]) and self._knows(STORE, meeting[2]):
            self._arrive(*meeting)

    def push(self, now: float, command: Command, cost: Cost) -> float:
        if command.fence or command.unit == STORE:
            self._await(self._is_released)
        self._await(partial(self._knows, command.unit, self._pushed[command.unit] - QUEUE_DEPTH))
        return super().push(now, command, cost)

    def sync(self, now: float) -> float:
        self._await(self._is_released)
        now = max([now, *self.releases[-1:]])
        self._syncs, self._meeting = self._syncs + 1, (now, self._pushed[LOAD] - 1, self._pushed[STORE] - 1)
        return now

    def emptied(self, unit: int) -> float:
        self._await(partial(self._knows, unit, self._pushed[unit] - 1))
        if unit in self._streams:  # only the job's end asks
            self._await(self._is_released)
        return super().emptied(unit)

    def fetch(self, miss: float, cost: Cost) -> float:
        ends: list[float] = []

        def on_end(end: float) -> None:
            ends.append(end)
            self.advance()

        ready, turnaround = miss + queues.MISS_TO_REQUEST, queues.READ_BEAT_TO_REQUEST
        moved = self._at_memory(cost, self.layer)
        self._streams[LOAD].overtake(
            Transfer(ready, moved, self._read_latency, turnaround, on_end, 1, self._sharing(LOAD, 0))
        )
        self._await(lambda: ends)
        self._note_demand(ends[0], cost, self.layer, READS)
        return ends[0] + queues.READ_BEAT_TO_DONE

    def _at_memory(self, cost: Cost, layer: int) -> Cost:
        """What the fabric moves for one of this core's transfers."""
        return cost

    def _await(self, condition: Callable[[], object]) -> None:
        if not condition():
            self._awaited = condition
            self._clock.switch()

    def _is_released(self) -> bool:
        return len(self.releases) == self._syncs

    def _knows(self, unit: int, number: int) -> bool:
        """Whether the end of that command can be told yet."""
        done = self._done[unit]
        while len(done) <= number:
            if unit in self._streams or not self._are_known(self._untimed[unit][0][1]):
                return False
            (self._time_array if unit == ARRAY else self._time_vector)()
        return True

    def _are_known(self, follows: list[int]) -> bool:
        return all(map(self._knows, range(len(follows)), follows))

    def _start(self, unit: int) -> None:
        pushed, follows, cost, layer = self._untimed[unit].popleft()
        offer, done, external = self._offer(pushed, follows), self._done[unit], cost.external_bytes
        if unit == LOAD:
            lead = self._read_latency if external else Router.READ_LATENCY
            turnaround, after = queues.READ_BEAT_TO_REQUEST, queues.READ_BEAT_TO_DONE
        else:
            lead = queues.REQUEST_TO_WRITE_BEAT
            turnaround = after = (self._latency if external else Router.WRITE_LATENCY) + 1

        def on_end(end: float) -> None:
            done.append(max(end + cost.tail + after, done[-1] + 1 if done else 0))
            self._note_transfer(
                self.intervals.loading if unit == LOAD else self.intervals.storing, offer, done[-1]
            )
            self._note_demand(done[-1], cost, layer, READS if unit == LOAD else WRITES)
            self.advance()

        ready, streams = offer + queues.OFFER_TO_REQUEST, self._sharing(unit, cost.sharers)
        moved = self._at_memory(cost, layer)
        self._streams[unit].offer(Transfer(ready, moved, lead, turnaround, on_end, cost.bursts, streams))

    def _arrive(self, now: float, load: int, store: int) -> None:
        ends = (
            self._done[unit][number] + 1 for unit, number in ((LOAD, load), (STORE, store)) if number >= 0
        )
        self._meeting = None
        self.arrivals.append(max([now, *ends]) + 1 + Top.SYNC_LATENCY)
        if all(len(core.arrivals) == len(self.arrivals) for core in self._group):
            release = max(core.arrivals[-1] for core in self._group)
            for core in self._group:
                core.releases.append(release)
                self._fabric.at(self._fabric.now, core.advance)
