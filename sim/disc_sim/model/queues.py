"""The four queues and the scoreboard: when each command starts and ends.

A command is timed only when the sequencer needs to know, since an instruction fetch may still overtake it.
"""

import math
from collections import deque
from collections.abc import Sequence

from disc.config import Config
from disc.device import DeviceOptions
from disc.isa.instructions import QUEUE_DEPTH
from disc_hw.fabric import Arbiter, Multicast, Router
from disc_hw.top import Top
from disc_sim.model.bus import Channel
from disc_sim.model.causes import Intervals
from disc_sim.model.code import ARRAY, BUFFERS, LOAD, STORE, UNITS, VECTOR, Command
from disc_sim.model.contention import MEMORY, READS, WRITES, Contention
from disc_sim.model.cost import Cost
from disc_sim.model.latencies import ISSUE_TO_JOIN

# Cycles, from the docstrings of Queue, Loader and Storer.
_PUSH_TO_OFFER = 2
_DONE_TO_OFFER = 3
OFFER_TO_REQUEST = 6
MISS_TO_REQUEST = 4
READ_BEAT_TO_DONE = 4
READ_BEAT_TO_REQUEST = 2
REQUEST_TO_WRITE_BEAT = 4

_WRITER, _WRITE = len(UNITS), len(UNITS) + 1


class Queues:
    def __init__(self, config: Config, memory: DeviceOptions, contention: Contention) -> None:
        dram = memory.memory
        self._contention, self._byte_cycles = contention, 1 / dram.sustained
        self.intervals = Intervals()
        self.transfers: list[tuple[float, ...]] = []
        """The end of each, its layer, and the cycles that it takes of each shared resource."""
        self.releases: list[float] = []
        """Of each `sync`, as if this core were the last to arrive."""
        self.arrivals = self.releases
        self.layer = 0
        """The one that the sequencer is in."""
        self.working: Sequence[float] = ()
        """By layer, the share of the cores that work."""
        self._latency = latency = dram.latency + Arbiter.LATENCY * (config.port_count < config.cores)
        self._read_latency = latency + Multicast.LATENCY * config.axes
        self._reads = Channel(config.bursts, self._read_latency, READ_BEAT_TO_REQUEST)
        self._writes = Channel(config.bursts, REQUEST_TO_WRITE_BEAT, latency + 1)
        self._pushed = [0 for _ in UNITS]
        self._untimed: list[deque[tuple[float, list[int], Cost, int]]] = [deque() for _ in UNITS]
        self._done: list[list[float]] = [[] for _ in UNITS]
        self._bursts_sent = 0  # of the oldest untimed load
        self._last_issue: float = 0  # of a job of the array
        self._fenced = -1
        self._newest = [0 for _ in BUFFERS]
        # For each slot: the last command of each unit to use it, then the unit and command that wrote it.
        self._slots = [
            [[-1] * len(UNITS) + [0, -1] for _ in range(config.geometry.shape(buffer).parts)]
            for buffer in BUFFERS
        ]

    def push(self, now: float, command: Command, cost: Cost) -> float:
        """Returns the cycle in which the queue had room."""
        unit, slots, newest = command.unit, self._slots, self._newest
        number = self._pushed[unit]
        self._pushed[unit] = number + 1
        if self.releases and (command.fence or unit == STORE):
            now = max(now, self.releases[-1])
        if number >= QUEUE_DEPTH:
            now = max(now, self._end(unit, number - QUEUE_DEPTH) + 1)

        follows = [-1] * len(UNITS)
        if command.fence:
            follows[STORE] = self._fenced
        read = [slots[buffer][newest[buffer] - age] for buffer, age in command.reads]
        for slot in read:
            if slot[_WRITE] > follows[slot[_WRITER]]:
                follows[slot[_WRITER]] = slot[_WRITE]
        for buffer, advance in command.writes:
            newest[buffer] = (newest[buffer] + advance) % len(slots[buffer])
            slot = slots[buffer][newest[buffer]]
            follows = [a if a > b else b for a, b in zip(follows, slot, strict=False)]
            slot[unit], slot[_WRITER], slot[_WRITE] = number, unit, number
        for slot in read:
            slot[unit] = number
        self._untimed[unit].append((now, follows, cost, self.layer))
        return now

    def barrier(self, spared: int) -> None:
        self._fenced = max(self._fenced, self._pushed[STORE] - 1 - spared)

    def sync(self, now: float) -> float:
        """Returns the cycle in which the one before it had been released."""
        now = max(now, self.releases[-1]) if self.releases else now
        self.releases.append(max(now, self.emptied(LOAD), self.emptied(STORE)) + 1 + Top.SYNC_LATENCY)
        return now

    def emptied(self, unit: int) -> float:
        """The first cycle in which a queue holds no work."""
        return self._end(unit, self._pushed[unit] - 1) + 1 if self._pushed[unit] else 0

    def ends(self, unit: int) -> list[float]:
        """Of all its commands."""
        self.emptied(unit)
        return self._done[unit]

    def fetch(self, miss: float, cost: Cost) -> float:
        """The cycle in which a line that missed is present. It follows the rows requested so far."""
        request = miss + MISS_TO_REQUEST
        while self._untimed[LOAD] and self._time_load(until=request - 1):
            pass
        self._reads.lead = self._read_latency
        self._reads.send(request, 1, self._burst_cycles(cost, self.layer, READS))
        self._note_demand(self._reads.data_end, cost, self.layer, READS)
        return self._reads.data_end + READ_BEAT_TO_DONE

    def _end(self, unit: int, number: int) -> float:
        done = self._done[unit]
        while len(done) <= number:
            if unit == LOAD:
                self._time_load(math.inf)
            elif unit == STORE:
                self._time_store()
            elif unit == ARRAY:
                self._time_array()
            else:
                self._time_vector()
        return done[number]

    def _offer(self, pushed: float, follows: list[int]) -> float:
        offer = pushed + _PUSH_TO_OFFER
        for unit, number in enumerate(follows):
            if number >= 0:
                done = self._done[unit]
                free = (done[number] if number < len(done) else self._end(unit, number)) + _DONE_TO_OFFER
                if free > offer:
                    offer = free
        return offer

    def _time_load(self, until: float) -> bool:
        """Returns whether all of the oldest load's rows were requested by `until`."""
        pushed, follows, cost, layer = self._untimed[LOAD][0]
        offer, reads, done = self._offer(pushed, follows), self._reads, self._done[LOAD]
        reads.lead = self._read_latency if cost.external_bytes else Router.READ_LATENCY
        cycles, ready = self._burst_cycles(cost, layer, READS), offer + OFFER_TO_REQUEST
        left = reads.send(ready, cost.bursts - self._bursts_sent, cycles, cost.early, until)
        self._bursts_sent = left and cost.bursts - left
        if not left:
            self._untimed[LOAD].popleft()
            done.append(reads.data_end + cost.tail + READ_BEAT_TO_DONE)
            self._note_transfer(self.intervals.loading, offer, done[-1])
            self._note_demand(done[-1], cost, layer, READS)
        return not left

    def _time_store(self) -> None:
        pushed, follows, cost, layer = self._untimed[STORE].popleft()
        offer, done = self._offer(pushed, follows), self._done[STORE]
        latency = self._latency if cost.external_bytes else Router.WRITE_LATENCY
        self._writes.turnaround = latency + 1
        cycles, ready = self._burst_cycles(cost, layer, WRITES), offer + OFFER_TO_REQUEST
        self._writes.send(ready, cost.bursts, cycles, cost.early)
        done.append(
            max(self._writes.data_end + cost.tail + latency + 1, done[-1] + cost.bursts if done else 0)
        )
        self._note_transfer(self.intervals.storing, offer, done[-1])
        self._note_demand(done[-1], cost, layer, WRITES)

    def _burst_cycles(self, cost: Cost, layer: int, direction: int) -> float:
        phase, slowdown = len(self.releases), self._contention.slowdown
        working = self.working[layer]
        at_memory = cost.external_bytes * self._byte_cycles * slowdown(phase, MEMORY, working)
        return max(cost.cycles, cost.port_cycles * slowdown(phase, direction, working), at_memory)

    def _note_demand(self, done: float, cost: Cost, layer: int, direction: int) -> None:
        port, at_memory = (
            cost.bursts * cost.port_cycles,
            cost.bursts * cost.external_bytes * self._byte_cycles,
        )
        self.transfers.append(
            (done, layer, port * (direction == READS), port * (direction == WRITES), at_memory)
        )

    @staticmethod
    def _note_transfer(edges: list[float], offer: float, done: float) -> None:
        if edges and offer < edges[-1]:  # also if it was free to start before the one ahead of it
            edges[-1] = done + 2
        else:
            edges += offer + 1, done + 2

    def _time_vector(self) -> None:
        pushed, follows, cost, _ = self._untimed[VECTOR].popleft()
        done = self._done[VECTOR]
        start = max(self._offer(pushed, follows), done[-1] if done else 0)
        done.append(start + cost.cycles)
        self.intervals.vector += start + 1, done[-1]

    def _time_array(self) -> None:
        pushed, follows, cost, _ = self._untimed[ARRAY].popleft()
        offer, done, intervals = self._offer(pushed, follows), self._done[ARRAY], self.intervals
        idle, overlap = done[-1] if done else 0, cost.overlap
        start = max(offer + 1, self._last_issue + ISSUE_TO_JOIN, done[-2] + 1 if len(done) > 1 else 0)
        if overlap and start < idle:
            end = max(start + cost.cycles, idle + overlap.cycles)
            self._last_issue = max(start + cost.cycles - cost.tail, idle + overlap.cycles - overlap.draining)
            intervals.array[-1] = end
            if overlap.shared:
                intervals.shared += max(idle - overlap.shared, start), idle
        else:
            start = max(offer, idle)
            end = start + cost.cycles
            self._last_issue = end - cost.tail
            intervals.array += start + 1, end
        done.append(end)
        if start > idle:
            since = max(pushed + 1, idle)
            for other, edges in ((LOAD, intervals.awaiting_load), (VECTOR, intervals.awaiting_vector)):
                if follows[other] >= 0 and (until := self._done[other][follows[other]] + 2) > since:
                    edges += since, until
