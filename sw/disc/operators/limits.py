"""Refuse what exceeds the number formats or this machine's memory, before the work starts."""

from collections.abc import Mapping

import numpy as np

from disc import host
from disc.errors import UserError
from disc.numbers import formats
from disc.numbers.formats import Floats
from disc.operators import PATCHES, SAR_MODES, Graph, Step, work

_LIVE_TENSORS = 4  # in units of the largest: the residual stream, sources, and a result being joined
_SLICE_BYTES = 2**27  # attention's and the linear layers' working arrays


def check(
    graph: Graph, tokens: int, inputs: Mapping[str, Floats], steps: set[Step], memory: int | None = None
) -> None:
    """Check the arguments of `Backend.open`.

    `memory` is the bytes that the branch needs; by default, what `float` and `golden` need.
    """
    check_sizes(graph, tokens, inputs, steps, memory)
    row_counts = work.row_counts(graph, tokens, inputs)
    for operator in graph.body:
        operator.check_steps(row_counts, steps)


def check_sizes(
    graph: Graph, tokens: int, inputs: Mapping[str, Floats], steps: set[Step], memory: int | None = None
) -> None:
    """The part of `check` that can precede SAR's profiling."""
    check_tokens(tokens)
    for step in steps:
        if step.forecast:
            raise UserError("a forecast step is the host's work; give a backend only the steps that run")
        if step.attention in SAR_MODES and step.tokens != "all":
            raise UserError("SAR needs every token's probabilities; use it without CTR")
        if graph.paper_groups and step.tokens == "reuse":
            raise UserError("the paper's groups span tokens that CTR skips; use fmdq.groups=hardware")
    names = sorted(graph.inputs.keys() - {PATCHES})
    if sorted(inputs) != names:
        raise UserError(f"the model takes the inputs {names}, but was given {sorted(inputs)}")
    for name, rows in inputs.items():
        check_matrix(name, rows, None, graph.inputs[name])
        check_tokens(len(rows))
    check_widths(graph)
    row_counts = work.row_counts(graph, tokens, inputs)
    check_tokens(max(row_counts.values()))
    for operator in graph.body:
        operator.check_rows(row_counts)
    host.check_memory(
        _branch_bytes(graph, row_counts, steps) if memory is None else memory, f"{tokens:,} tokens"
    )


def check_room(graph: Graph, tokens: int) -> None:
    """A part of `check_sizes` that needs no inputs, which take long to make at such sizes."""
    widths = work.widths(graph)
    widest = max(widths[operator.name] for operator in graph.body)
    host.check_memory(_LIVE_TENSORS * 4 * tokens * widest, f"{tokens:,} tokens")


def check_tokens(count: int) -> None:
    if not 1 <= count <= formats.MAX_TOKENS:
        raise UserError(
            f"{count:,} tokens are outside the supported 1 to {formats.MAX_TOKENS:,}; "
            "choose another picture size or text length"
        )


def check_matrix(name: str, values: Floats, rows: int | None, columns: int) -> None:
    """Refuse a tensor that has another shape or is not finite. `rows` is None if any number will do."""
    if values.ndim != 2 or values.shape[1] != columns or rows not in (None, len(values)):
        raise UserError(
            f"{name} has shape {values.shape}, but the model takes ({rows or 'tokens'}, {columns})"
        )
    if not np.isfinite(values).all():
        raise UserError(f"{name} holds NaN or infinity; check the inputs, the guidance and the sampler")


def check_widths(graph: Graph) -> None:
    widths = work.widths(graph)
    for operator in graph.operators:
        operator.check_widths(widths)


def _branch_bytes(graph: Graph, row_counts: Mapping[str, int], steps: set[Step]) -> int:
    widths = work.widths(graph)
    sizes = {name: 4 * row_counts[name] * width for name, width in widths.items()}
    constants = sum(sizes[name] for name in (*graph.inputs, *(op.name for op in graph.setup)))
    states = [operator.state_bytes(widths, row_counts, steps) for operator in graph.body]
    temporary = _LIVE_TENSORS * max(sizes.values()) + 2 * max(states) + _SLICE_BYTES
    return constants + sum(states) + temporary
