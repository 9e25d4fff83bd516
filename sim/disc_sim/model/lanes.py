"""The time of `score` and `mix`, by following every lane from job to job on sampled tiles."""

from dataclasses import dataclass

import numpy as np

from disc.isa.buffers import Geometry
from disc.isa.costs import job_cycles
from disc.numbers.formats import Integers
from disc_sim.model import latencies


@dataclass(frozen=True)
class Sweep:
    """One command's jobs. Arrays have an entry for each tile, in cycles from the first command's start."""

    mixing: bool
    last_issue: Integers
    lane_ends: Integers
    pops: Integers
    """Of the last `slack` jobs, by job."""
    row_pops: Integers
    """Of each row's last job."""
    done: Integers
    cycles: Integers
    """From taking the command, or from the end of the one that it overlaps, to its own end."""
    working: float
    """The mean of the cycles in which a multiplier works, for this command and not for the one before."""

    @property
    def draining(self) -> float:
        """The mean cycles from the last job's issue to the end."""
        return float((self.done - self.last_issue).mean())


def _jobs(
    kept: Integers, tails: Integers | None, chunks: int, mixing: bool
) -> tuple[Integers, Integers, Integers]:
    """In the `Feeder`'s order: each job's cycles of products, and the first and the last job of each row."""
    rows = np.arange(len(kept))
    if tails is None:
        return np.tile(kept, (chunks, 1, 1)), rows, rows + (chunks - 1) * len(rows)
    paired = np.stack((kept, tails) if mixing else (tails, kept), 1).reshape(-1, *kept.shape[1:])
    others = [kept] * (chunks - 1)
    jobs = np.concatenate([*others, paired] if mixing else [paired, *others])
    first_step, last_step = (1 if others and mixing == first else 2 for first in (True, False))
    return jobs, first_step * rows, len(jobs) - 1 - last_step * rows[::-1]


def sweep(
    geometry: Geometry,
    kept: Integers,
    tails: Integers | None,
    chunks: int,
    mixing: bool,
    before: Sweep | None = None,
) -> Sweep:
    """`kept` is the pairs by row, tile and lane, and `tails` the words of their tails, if they have any.

    With `before`, the command overlaps that one all it can.
    """
    (_, tiles, lanes), slack = kept.shape, geometry.slack
    jobs, firsts, lasts = _jobs(kept, tails, chunks, mixing)
    ends, maxima = np.zeros((len(jobs) + 1, tiles, lanes), np.int64), {}
    if before is None:
        begun, issue = np.zeros(tiles, np.int64), np.full(tiles, latencies.TAKE_TO_ISSUE - 1)
        pops, pop_cycles, busy_until = [begun] * slack, 0, begun
    else:
        earlier = (np.arange(tiles) - (not mixing)) % len(before.done)  # a score starts the next tile
        begun, pops = before.done[earlier], list(before.pops[:, earlier])
        issue = before.last_issue[earlier] + latencies.ISSUE_TO_JOIN + latencies.TAKE_TO_ISSUE - 1
        ends[0] = before.lane_ends[earlier] + latencies.TURNAROUND * (mixing != before.mixing)
        pop_cycles, busy_until = (
            latencies.pop_cycles(geometry, before.mixing),
            before.lane_ends[earlier].max(1),
        )
        if mixing and not before.mixing:
            known = before.row_pops[:, earlier] + latencies.pop_to_maximum(geometry)
            maxima = dict(zip(firsts.tolist(), known, strict=False))

    costs, to_pop = job_cycles(geometry, jobs, mixing), latencies.end_to_pop(mixing)
    own_pop_cycles = latencies.pop_cycles(geometry, mixing)
    for job, cost in enumerate(costs):
        issue = np.maximum(issue, pops[-slack]) + 1  # a pop makes room for another job
        if job in maxima:
            issue = np.maximum(issue, maxima[job])
        ends[job + 1] = np.maximum(ends[job], issue[:, None]) + cost
        pops.append(np.maximum(ends[job + 1].max(1) + to_pop, pops[-1] + pop_cycles))
        pop_cycles = own_pop_cycles

    done = pops[-1] + latencies.pop_to_done(geometry, mixing)
    spells = (ends[1:] - costs, ends[1:] - costs + jobs)
    working = _covered(*(np.maximum(each - busy_until[:, None], 0) for each in spells))
    recent, own = np.array(pops[-slack:]), np.array(pops[-len(jobs) :])
    return Sweep(
        mixing,
        issue,
        ends[-1].copy(),
        recent,
        own[lasts],
        done,
        done - begun,
        working / tiles,
    )


def _covered(starts: Integers, stops: Integers) -> int:
    """The cycles of all tiles that lie in a spell of any job and lane."""
    span, tiles = int(stops.max()) + 1, stops.shape[1]
    offsets = span * np.arange(tiles)[:, None]
    rising, falling = (
        np.bincount((each + offsets).ravel(), minlength=span * tiles) for each in (starts, stops)
    )
    return int(np.count_nonzero(np.cumsum(rising - falling)))
