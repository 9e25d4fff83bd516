"""The RTL's passes, with the events that take energy. No counter has those, so the cycle model adds them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from disc.config import Config
from disc.device import DeviceOptions
from disc.numbers.formats import Floats
from disc.operators import Graph, Step
from disc.operators.backend import Alone, Backend, Branch, Group, Observer, Pairing, Pass, Single, Turn
from disc_sim.model import BranchModel, branch_model
from disc_sim.model.events import EVENTS


class MeteredBackend:
    def __init__(self, device: Backend, graph: Graph, config: Config, options: DeviceOptions) -> None:
        self._device, self._graph, self._config = device, graph, config
        self._memory = DeviceOptions(dram=options.memory)
        self.concurrent = device.concurrent

    def pairs(self, tokens: int, inputs: Mapping[str, Floats]) -> bool:
        return isinstance(self._device, Pairing) and self._device.pairs(tokens, inputs)

    def open(
        self, tokens: int, inputs: Mapping[str, Floats], steps: set[Step], observer: Observer | None = None
    ) -> Branch:
        return Alone(self.open_group(tokens, [inputs], steps, observer))

    def open_group(
        self, tokens: int, inputs: Sequence[Mapping[str, Floats]], steps: set[Step], observer: Observer | None
    ) -> Group:
        if isinstance(self._device, Pairing):
            group = self._device.open_group(tokens, inputs, steps, observer)
        else:
            group = Single(self._device.open(tokens, inputs[0], steps, observer))
        models = [
            branch_model(self._graph, self._config, tokens, own, steps, self._memory, paired=len(inputs) == 2)
            for own in inputs
        ]
        return _MeteredGroup(group, models)


class _MeteredGroup:
    def __init__(self, group: Group, models: Sequence[BranchModel]) -> None:
        self._group, self._models, self._first = group, models, True

    def forward(self, turns: Sequence[Turn], step: Step) -> list[Pass]:
        passes, first, self._first = self._group.forward(turns, step), self._first, False
        return [
            _with_events(done, model.timed(step, done, first, model.sparsity_of(step, done)))
            for model, done in zip(self._models, passes, strict=True)
        ]

    def close(self) -> None:
        self._group.close()


def _with_events(done: Pass, modelled: Pass) -> Pass:
    profiles = {
        replace(profile, counters={name: profile.counters[name] for name in EVENTS}, traffic={}): weight
        for profile, weight in modelled.profiles.items()
    }
    events = {name: modelled.counters[name] for name in EVENTS}
    return replace(done, counters={**done.counters, **events}, profiles={**done.profiles, **profiles})
