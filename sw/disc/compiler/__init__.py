"""From a quantised graph to programs and a memory layout for one configuration."""

from disc.compiler.program import Compiled, compile_graph

__all__ = ["Compiled", "compile_graph"]
