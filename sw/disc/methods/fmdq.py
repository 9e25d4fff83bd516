"""Fine-grained mixed-precision differential quantisation: linear layers multiply only what changed."""

from dataclasses import replace

from disc.operators import Graph, Linear

DEFAULT_STEP = 0.125


def differential(graph: Graph, everywhere: bool, step: float = DEFAULT_STEP, paper: bool = False) -> Graph:
    """The graph with its FFNs on differences, or with `everywhere` all linear layers in the blocks.

    Their inputs are rounded to `step` of a typical magnitude. `paper` asks for the paper's groups.
    """
    layers = {
        op.name: replace(op, differential=True)
        for op in graph.body
        if isinstance(op, Linear) and op.name.startswith("blocks.") and (everywhere or ".ffn." in op.name)
    }
    body = tuple(layers.get(op.name, op) for op in graph.body)
    return replace(graph, body=body, coarse={op.source: step for op in layers.values()}, paper_groups=paper)
