"""The `activity` port's changes as a trace in Chrome's JSON format, which Perfetto opens."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disc.device import Activity
from disc.isa.instructions import INSTRUCTIONS
from disc.isa.registers import ACTIVITY, Cause

_CYCLES_PER_MICROSECOND = 1000  # so the viewer's nanoseconds are cycles

_TRACKS: dict[str, tuple[str, Callable[[int], str]]] = {
    "loading": ("loads", lambda _: "load"),
    "array": ("array", lambda opcode: INSTRUCTIONS[opcode].name),
    "cause": ("array waits for", lambda cause: Cause(cause).name.lower()),
    "vector": ("vector unit", lambda opcode: INSTRUCTIONS[opcode].name),
    "storing": ("stores", lambda _: "store"),
}
"""By field: the track's title, and the name of a value other than 0."""


def trace_bytes(devices: Sequence[Activity]) -> bytes:
    """A process for each device, and a thread for each unit."""
    events = (event for index, device in enumerate(devices) for event in _events(index + 1, device))
    lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in events)
    return f'{{"displayTimeUnit":"ns","traceEvents":[\n{lines}\n]}}\n'.encode()


def _events(process: int, device: Activity) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": f"guidance branch {process}"}}
    cycles, states = np.concatenate([np.zeros((0, 2), np.int64), *device.changes]).T
    offsets = dict(zip(ACTIVITY, np.cumsum([0, *ACTIVITY.values()]), strict=False))
    for thread, (name, (title, label)) in enumerate(_TRACKS.items(), process * len(_TRACKS)):
        place = {"pid": process, "tid": thread}
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": title}}
        for start, end, value in _spans(cycles, states >> offsets[name] & 2 ** ACTIVITY[name] - 1):
            times = {"ts": start / _CYCLES_PER_MICROSECOND, "dur": (end - start) / _CYCLES_PER_MICROSECOND}
            yield {"ph": "X", "name": label(value), **place, **times}


def _spans(cycles: NDArray[np.int64], values: NDArray[np.int64]) -> list[list[int]]:
    """The start, end and value of each run that is not 0."""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    runs = np.stack([cycles[starts], np.append(cycles[starts[1:]], cycles[-1:]), values[starts]], 1)
    return runs[(runs[:, 2] != 0) & (runs[:, 1] > runs[:, 0])].tolist()
