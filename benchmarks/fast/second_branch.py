"""A float backend whose second guidance branch builds on the first, for the ablation. The device has neither
way, and is charged nothing for them here.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from disc.numbers.formats import Floats
from disc.operators import Graph, Operator, Step
from disc.operators.backend import Branch, Observer, Pass
from disc.operators.evaluation import Result
from disc.reference.backend import FloatBackend
from disc.reference.interpreter import Interpreter


class SecondBranch(FloatBackend):
    """Its branches must be opened in pairs, and take turns."""

    def __init__(self, graph: Graph, multiplies: bool = False, rounds: bool = False, **options: Any) -> None:
        """If it `multiplies` its difference from the first branch, it needs no state of its own. If it
        `rounds` its difference from the first's exact value, the two share that one's error.
        """
        super().__init__(graph, **options)
        self._multiplies, self._first = multiplies, None
        if rounds:
            self.arithmetic = self._sharing_errors()

    def open(
        self, tokens: int, inputs: Mapping[str, Floats], steps: set[Step], observer: Observer | None = None
    ) -> Branch:
        branch = _Follower(self._graph, self.arithmetic, tokens, inputs, steps, observer)
        if self._multiplies:
            branch.leader, self._first = self._first, None if self._first else branch
        return branch

    def _sharing_errors(self) -> Any:
        arithmetic: Any = self.rounding_only([]).arithmetic
        exactly, errors = arithmetic.apply, {}

        def apply(operator: Operator, *arguments: Any) -> Result:
            result, name = exactly(operator, *arguments), operator.name
            if name not in self._graph.coarse:
                return result
            first_error = errors.pop(name, None)
            shifted = result.values if first_error is None else result.values + first_error
            rounded = arithmetic.from_units(name, arithmetic.to_units(name, shifted))
            if first_error is None:
                errors[name] = rounded - result.values
            return replace(result, values=rounded)

        arithmetic.apply = apply
        return arithmetic


class _Follower(Interpreter):
    leader: Interpreter | None = None

    def forward(self, patches: Floats, conditioning: Mapping[str, Floats], step: Step) -> Pass:
        if self.leader:
            self._states = copy.deepcopy(self.leader._states)
        return super().forward(patches, conditioning, step)
