"""Every core's bursts through the ports and the memory, in the order of time. Twin: `fast/axi_memory.h`.

A port serves each direction in the order of the requests. Those that move data at one moment take turns,
a beat each, at the memory's bandwidth. A read that cores share waits for all of them.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from disc_sim.model.cost import Cost


@dataclass(slots=True)
class Transfer:
    ready: float
    cost: Cost
    lead: int
    """From a request to its data, at the earliest."""
    turnaround: int
    """From a burst's last beat until another can be requested in its place."""
    on_end: Callable[[float], None]
    """Takes the last cycle of its data."""
    left: int
    """The bursts that are not yet requested."""
    streams: Sequence["Stream"]
    """Of the cores that make it together. The first one's port carries it."""


@dataclass(slots=True, eq=False)
class _Run:
    """Bursts of one transfer that are timed as one."""

    transfers: list[Transfer]
    """One of each core that shares it."""
    bursts: int
    due: float
    is_last: bool
    beats: float
    external_bytes: float
    start: float = 0
    left: float = 1
    """The share of it that has yet to move."""
    least: float = 0
    """Its cycles if the memory keeps up."""
    duration: float = 0
    """Its cycles at the present pace."""


@dataclass
class Port:
    """One direction of it."""

    runs: deque[_Run] = field(default_factory=deque)
    busy: bool = False
    free: float = 0


class Fabric:
    """The clock, and the memory."""

    def __init__(self, bytes_per_cycle: float) -> None:
        self.now: float = 0
        self._bandwidth = bytes_per_cycle
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._moving: list[_Run] = []
        self._last_end: float = 0

    def at(self, time: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (time, next(self._order), action))

    def move(self, run: _Run) -> None:
        beat = run.external_bytes / run.beats
        if not self._moving and run.beats >= 2 and self.now - self._last_end >= beat / self._bandwidth:
            # An idle memory has a beat in hand. This lead also takes like cores out of step, as in the RTL.
            run.beats, run.external_bytes = run.beats - 1, run.external_bytes - beat
        self._moving.append(run)
        self._share()

    def run(self) -> None:
        events, moving = self._events, self._moving
        while events or moving:
            time, first = events[0][0] if events else math.inf, None
            for run in moving:
                if (end := self.now + run.left * run.duration) <= time:
                    time, first = end, run
            if time > self.now:
                for run in moving:
                    run.left -= (time - self.now) / run.duration
                self.now = time
            if first is None:
                heapq.heappop(events)[2]()
            else:
                moving.remove(first)
                self._last_end = self.now
                self._share()
                first.transfers[0].streams[0].moved(first)

    def _share(self) -> None:
        """All get as many beats, but for those that want fewer."""
        moving, spare = self._moving, self._bandwidth
        if len(moving) > 1:
            moving.sort(key=lambda run: run.beats / run.least)
        per_beat = 0.0
        for run in moving:
            per_beat += run.external_bytes / run.beats
        for run in moving:
            run.duration = max(run.least, run.beats * per_beat / spare)
            spare -= run.external_bytes / run.duration
            per_beat -= run.external_bytes / run.beats


class Stream:
    """One direction of a core's DMA, with up to `limit` bursts in flight, in runs of `batch`."""

    def __init__(self, fabric: Fabric, port: Port, limit: int, batch: int) -> None:
        self._fabric, self._port, self._places, self._batch = fabric, port, limit, batch
        self._waiting: deque[Transfer] = deque()
        self._flying: deque[_Run] = deque()
        self._next_request: float = 0
        self._waking: float = 0
        """When it last asked to be woken for a request."""
        self._stalled = False
        """Whether its next burst has been offered, and waits for other cores'."""
        self._overtaking: Transfer | None = None
        self._end: float = 0
        """Of the latest run's data."""
        self._backed_up = False
        """Whether that run queued for longer than a request takes. A few places then change no time."""

    def offer(self, transfer: Transfer) -> None:
        self._waiting.append(transfer)
        if len(self._waiting) == 1:
            self._request()

    def overtake(self, transfer: Transfer) -> None:
        """Once it is ready, it comes before all that is not yet offered."""

        def arrive() -> None:
            self._overtaking = transfer
            self._request()

        self._fabric.at(transfer.ready, arrive)

    def moved(self, run: _Run) -> None:
        """Its port is done with the run."""
        port = self._port
        port.runs.popleft()
        port.busy, port.free = False, self._fabric.now
        self._finish(run, max(port.free, run.start + run.bursts * run.transfers[0].cost.cycles))
        if port.runs:
            port.runs[0].transfers[0].streams[0]._serve()

    def _request(self) -> None:
        fabric, waiting = self._fabric, self._waiting
        while self._places > 0 and not self._stalled:
            if self._overtaking:
                waiting.appendleft(self._overtaking)
                self._overtaking = None
            if not waiting or (self._backed_up and 2 * self._places < min(waiting[0].left, self._batch)):
                return
            if (time := max(waiting[0].ready, self._next_request)) > fabric.now:
                return self._wake(time)
            streams, self._stalled = waiting[0].streams, True
            if all(each._stalled and each._waiting[0].streams is streams for each in streams):
                self._send(streams)

    def _wake(self, time: float) -> None:
        if time != self._waking:
            self._waking = time
            self._fabric.at(time, self._request)

    def _send(self, streams: Sequence["Stream"]) -> None:
        fabric, transfers = self._fabric, [each._waiting[0] for each in streams]
        first = transfers[0]
        # Runs would crumble into single bursts if each took just the places that the one before freed.
        bursts = min(first.left, self._batch, *[each._places for each in streams if not each._backed_up])
        size = bursts * len(streams) * first.cost.external_bytes
        run = _Run(
            transfers,
            bursts,
            fabric.now + first.lead - 1,
            bursts == first.left,
            bursts * first.cost.beats,
            size,
        )
        first.left -= bursts
        if size:
            streams[0]._port.runs.append(run)
        for each in streams:
            each._places -= bursts
            each._stalled, each._next_request = False, fabric.now + bursts
            each._flying.append(run)
            if run.is_last:
                each._waiting.popleft()
            if each is not self:
                each._wake(each._next_request)
        self._serve()

    def _serve(self) -> None:
        """Start its oldest run, if that is the scratchpad's, or has its turn at the port and the cores."""
        if not self._flying:
            return
        run, fabric = self._flying[0], self._fabric
        cost, streams = run.transfers[0].cost, run.transfers[0].streams
        port = streams[0]._port
        if not run.external_bytes:
            run.start = max(run.due, self._end)
            self._finish(run, run.start + run.bursts * cost.cycles)
        elif not port.busy and port.runs[0] is run and all(each._flying[0] is run for each in streams):
            port.busy, run.start = True, max(run.due, port.free, *(each._end for each in streams))
            run.least = (run.bursts - 1) * cost.cycles + cost.port_cycles
            if run.start > fabric.now:
                fabric.at(run.start, partial(fabric.move, run))
            else:
                fabric.move(run)

    def _finish(self, run: _Run, end: float) -> None:
        fabric, first = self._fabric, run.transfers[0]
        # The places come free one by one, so together at the middle.
        free = end + first.turnaround - first.cost.early - (run.bursts - 1) * first.cost.cycles / 2
        for stream, transfer in zip(first.streams, run.transfers, strict=True):
            stream._flying.popleft()
            stream._end, stream._backed_up = end, run.start - run.due > first.lead + first.turnaround
            fabric.at(free, partial(stream._release, run.bursts))
            if run.is_last:
                fabric.at(fabric.now, partial(transfer.on_end, end))
        for stream in first.streams:
            stream._serve()

    def _release(self, places: int) -> None:
        self._places += places
        self._request()
