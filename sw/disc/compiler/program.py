"""One program for each kind of step, from the graph's operators."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from disc.compiler.layout import Layout
from disc.compiler.memory import Kind
from disc.compiler.translator import Translator
from disc.config import Config
from disc.errors import UserError
from disc.isa import instructions as isa
from disc.isa.buffers import FETCH_INSTRUCTIONS, INSTRUCTION_BYTES
from disc.numbers.formats import round_up
from disc.operators import (
    SAR_MODES,
    Graph,
    Linear,
    Operator,
    Step,
    unneeded,
)
from disc.quantisation.parameters import QuantisedGraph


@dataclass(frozen=True)
class Compiled:
    config_id: int
    layout: Layout
    setup: int | None
    """The address of the program that runs once a picture, if there is one."""
    programs: dict[Step, int]
    memory_bytes: int
    paired: bool
    """Whether it is for half of the cores, beside another program."""


def compile_graph(
    quantised: QuantisedGraph,
    config: Config,
    heights: Mapping[str, int],
    steps: Collection[Step],
    keep: bool = False,
    always_differential: bool = False,
    paired: bool = False,
) -> Compiled:
    """`heights` has every tensor's rows. With `keep`, all results can be read after a pass.

    With `always_differential`, layers run on differences even where that costs more than it saves.
    """
    check_switches(quantised.graph, config, steps)
    layout = Layout(quantised, config, heights, steps, keep, always_differential, paired)

    def place(operators: Sequence[Operator], step: Step) -> int:
        skipped = unneeded(quantised.graph, step)
        needed = [operator for operator in operators if operator.name not in skipped]
        code = Translator(quantised, config, layout, step, keep).translate(needed)
        return layout.memory.constant(code.reshape(-1, INSTRUCTION_BYTES), Kind.BYTES).address

    graph = quantised.graph
    setup = place(graph.setup, Step()) if graph.setup else None
    programs = {step: place(graph.body, step) for step in sorted(steps, key=repr)}
    # The sequencer fetches whole lines, also past `halt`.
    size = round_up(layout.memory.size + FETCH_INSTRUCTIONS * INSTRUCTION_BYTES, isa.PAGE_BYTES)
    if size >= (reach := isa.SCRATCHPAD if config.scratchpad_bytes else 2**isa.ADDRESS_BITS):
        raise UserError(
            f"this run needs {size / 2**40:.1f} TiB of memory, and addresses reach {reach / 2**40:g} TiB; "
            "choose a smaller picture, or a method without masks such as ctr"
        )
    return Compiled(config.id, layout, setup, programs, size, paired)


def check_switches(graph: Graph, config: Config, steps: Collection[Step]) -> None:
    needs = {
        ("CTR", "sparse"): any(step.tokens != "all" for step in steps),
        ("ST", "sparse"): any(step.attention in ("record", "masked") for step in steps),
        ("FMDQ", "slicing"): any(
            isinstance(operator, Linear) and operator.differential for operator in graph.body
        ),
        ("SAR", "sar"): any(step.attention in SAR_MODES for step in steps),
    }
    for (technique, switch), needed in needs.items():
        if needed and not getattr(config, switch):
            raise UserError(
                f"{technique} needs `{switch}`, which is off in this configuration; "
                f"set {switch} = true, or choose another method"
            )
