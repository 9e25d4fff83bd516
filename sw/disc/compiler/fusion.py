"""Which operators run together with a linear layer."""

from collections import Counter
from dataclasses import dataclass

from disc.operators import GatedAdd, Graph, Linear, NormModulate, Operator, Refill
from disc.quantisation.parameters import QuantisedGraph


@dataclass(frozen=True)
class Fused:
    """What follows a linear layer and alone reads its result, and so runs while a tile is on the chip."""

    refill: Refill | None
    add: GatedAdd


def fuse(graph: Graph) -> dict[str, Fused]:
    """By the linear layer's name."""
    readers = Counter(name for operator in graph.setup + graph.body for name in operator.sources)
    fused = {}
    for operators in (graph.setup, graph.body):
        for index, linear in enumerate(operators):
            if not isinstance(linear, Linear) or linear.gelu or readers[linear.name] != 1:
                continue
            match operators[index + 1 : index + 3]:
                case [Refill() as refill, GatedAdd() as add]:
                    chained = (refill.source, add.update, readers[refill.name]) == (
                        linear.name,
                        refill.name,
                        1,
                    )
                    if chained and linear.skips_reused and not add.skips_reused:
                        fused[linear.name] = Fused(refill, add)
                case [GatedAdd() as add, *_]:
                    if add.update == linear.name and linear.skips_reused == add.skips_reused:
                        fused[linear.name] = Fused(None, add)
    return fused


def opens_block(operator: Operator) -> bool:
    """No addition is moved to before such an operator."""
    return isinstance(operator, NormModulate) and not operator.skips_reused


def host_refills(quantised: QuantisedGraph, fused: dict[str, Fused]) -> dict[str, Fused]:
    """By linear layer, the addition for reused tokens that runs in its shadow.

    When most tokens are reused, a sub-layer's own last layer is too short to hide that addition. So it
    moves up to the projection of the keys or the values, which all tokens pass.
    """
    graph, hosted = quantised.graph, {}
    widths = {name: encoding.width for name, encoding in quantised.encodings.items()}
    ready, free = set(graph.inputs), list[tuple[str, set[str]]]()  # hosts, with what exists before each
    in_block = False
    for operator in graph.body:
        if opens_block(operator):
            free, in_block = [], True
        elif (
            in_block
            and isinstance(operator, Linear)
            and not operator.skips_reused
            and operator.name not in fused
        ):
            free.append((operator.name, ready.copy()))
        elif (own := fused.get(operator.name)) and own.refill:
            host = operator.name
            if free and own.add.residual in free[0][1] and widths[free[0][0]] == widths[host]:
                host = free.pop(0)[0]
                free = [(name, existing | {own.add.name}) for name, existing in free]
            hosted[host] = own
        ready.add(operator.name)
    return hosted
