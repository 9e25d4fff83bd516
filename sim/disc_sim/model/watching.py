"""Backends on the host whose passes come with modelled counters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from disc.config import Config
from disc.device import DeviceOptions
from disc.numbers.formats import Floats
from disc.operators import Graph, Step
from disc.operators.backend import Alone, Backend, Branch, Group, Observer, Pass, Turn
from disc.reference.interpreter import Interpreter
from disc_sim.model.branch import BranchModel, branch_model, in_one_job, would_pair
from disc_sim.model.sparsity import Sparsity, group_slices


class ModelledBackend:
    """`float` or `golden`, counting like `rtl`. Use it wherever a backend is used.

    If `watching`, each pass is modelled with its own masks and differences. Otherwise its counters are
    interpolated from its shares of tokens, pairs and bits, which takes almost no time once warm.
    """

    def __init__(
        self,
        host: Backend,
        graph: Graph,
        config: Config,
        memory: DeviceOptions | None = None,
        watching: bool = False,
    ) -> None:
        self._host, self._graph, self._config, self._memory = host, graph, config, memory
        self._watching = watching
        self.concurrent = host.concurrent

    def pairs(self, tokens: int, inputs: Mapping[str, Floats]) -> bool:
        return would_pair(self._graph, self._config, tokens, inputs, self._memory)

    def open(
        self, tokens: int, inputs: Mapping[str, Floats], steps: set[Step], observer: Observer | None = None
    ) -> Branch:
        return Alone(self.open_group(tokens, [inputs], steps, observer))

    def open_group(
        self, tokens: int, inputs: Sequence[Mapping[str, Floats]], steps: set[Step], observer: Observer | None
    ) -> Group:
        branches = []
        for own, watcher in zip(inputs, (observer, None), strict=False):
            model = branch_model(
                self._graph, self._config, tokens, own, steps, self._memory, paired=len(inputs) == 2
            )
            branches.append(
                ModelledBranch(self._host.open(tokens, own, steps, watcher), model, self._watching)
            )
        return _ModelledGroup(branches, self._config)


@dataclass(frozen=True)
class _ModelledGroup:
    branches: Sequence[Branch]
    config: Config

    def forward(self, turns: Sequence[Turn], step: Step) -> list[Pass]:
        passes = [branch.forward(*turn, step) for branch, turn in zip(self.branches, turns, strict=True)]
        return in_one_job(passes, self.config)

    def close(self) -> None:
        for branch in self.branches:
            branch.close()


class ModelledBranch:
    def __init__(self, host: Branch, model: BranchModel, watching: bool) -> None:
        self._host, self._model, self._first = host, model, True
        self._seen = watch(host) if watching else None

    def forward(self, patches: Floats, conditioning: Mapping[str, Floats], step: Step) -> Pass:
        done = self._host.forward(patches, conditioning, step)
        first, self._first = self._first, False
        sparsity = None
        if self._seen:
            sparsity = self._seen(self._model.sparsity_of(step, done))
            slices = {
                name: each for name, each in sparsity.slices.items() if name in self._model.differential
            }
            sparsity = replace(sparsity, slices=slices)
        return self._model.timed(step, done, first, sparsity)

    def close(self) -> None:
        self._host.close()


def watch(branch: Branch) -> Callable[[Sparsity], Sparsity]:
    """Returns a function that adds the branch's masks and slices since its last call to a `Sparsity`."""
    assert isinstance(branch, Interpreter), "only float and golden show their masks"
    masks: dict[str, np.ndarray] = {}
    slices: dict[str, np.ndarray] = {}
    branch.on_mask = masks.__setitem__
    branch.on_differences = lambda name, differences: slices.update({name: group_slices(differences)})

    def take(shares: Sparsity) -> Sparsity:
        seen = replace(shares, masks=masks.copy(), slices=slices.copy())
        masks.clear()
        slices.clear()
        return seen

    return take
