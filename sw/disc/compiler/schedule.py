"""The second pass: which tasks run as one, how the cores divide them, and where they wait for each other."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from disc.compiler import fusion
from disc.compiler.assembly.barriers import Tokens
from disc.compiler.bands import in_bands
from disc.compiler.kernels.elementwise import Copying
from disc.compiler.kernels.linear import Multiplication
from disc.compiler.kernels.norms import Normalising
from disc.compiler.lower import Job
from disc.compiler.memory import Extent, Lifetime, Region
from disc.compiler.planning.linear import best_cut, differences_pay
from disc.compiler.planning.team import Team
from disc.compiler.tasks import Phase, Task
from disc.compiler.temporaries import Residents, Temporaries
from disc.compiler.tiling import LinearTiling


@dataclass(frozen=True)
class Schedule:
    job: Job
    cores: int
    phases: Sequence[Phase]
    residents: Collection[Region] = ()
    """The temporaries that the layers' cuts count on finding in the scratchpad, in the order of placing."""


class _Staging(Copying):
    """Of a layer's weights, to the scratchpad. It starts an epoch, so it can take what the last one freed."""


def schedule(job: Job, team: Team, differences_forced: bool) -> Schedule:
    kept = {matrix.region for matrix in job.results.values()}
    tasks = fusion.with_additions([_carrying(task, team, differences_forced) for task in job.tasks], kept)
    if team.cores == 1:
        # A core's units keep their order, but for a load after a store, which `barriers` sees to.
        tasks = fusion.overlapped([_cut_alone(task, team) for task in tasks])
        return Schedule(job, 1, [Phase(_columns_first(task, team), at) for at, task in enumerate(tasks)])

    # The scratchpad is filled for a draft, so that the cuts are chosen for where their matrices will lie.
    draft = list(_synchronised(tasks))
    temporaries = Temporaries(draft, kept)
    if len(banded := in_bands(draft, temporaries, team)) > len(tasks):
        draft = list(_synchronised(banded))
        temporaries = Temporaries(draft, kept)
    residents = Residents(temporaries, team.config, team.scratchpad_bytes)
    tasks = [each for phase in draft for each in _cut(phase.task, team, temporaries, residents)]
    return Schedule(job, team.cores, list(_synchronised(tasks)), residents.order)


def _carrying(task: Task, team: Team, differences_forced: bool) -> Task:
    """All kinds of step must keep a layer's state alike, so this precedes fusion and plans for all rows."""
    if not isinstance(task, Multiplication) or not task.carried:
        return task
    source, result, room = task.source, task.results[0], team.scratchpad_bytes
    source_inside = source.region.lifetime is Lifetime.TEMPORARY and source.region.size <= room
    result_inside = result.region.size + source.region.size * source_inside <= room
    work = task.work(lambda each: not (source_inside if each is source else result_inside))
    work = replace(work, rows=source.rows)
    if differences_forced or task.carried.short or differences_pay(team, work):
        return replace(task, carried=replace(task.carried, groups=best_cut(team, work).groups))
    return replace(task, carried=None)


def _cut_alone(task: Task, team: Team) -> Task:
    if not isinstance(task, Multiplication):
        return task
    return task.cut_by(best_cut(team, task.work(lambda _: True)))


def _cut(task: Task, team: Team, temporaries: Temporaries, residents: Residents) -> Iterator[Task]:
    """With the copies that its cut needs. Weights that it stages join the `residents`."""
    if not isinstance(task, Multiplication):
        yield task.on_best_cores(team, residents.lacks) if isinstance(task, Normalising) else task
        return
    weight, users = task.weight, temporaries.users[task.weight.region]
    staged = Region(task.name, "staged weights", weight.size, Lifetime.TEMPORARY)
    epochs = range(users[0].epoch, users[-1].epoch + 1)
    is_staged = staged in residents
    can_stage = is_staged or (task is users[0].task and residents.arena.has_room(staged.size, epochs))
    work = task.work(residents.lacks, 1 / len(users) if can_stage else None)
    layer = task.cut_by(cut := best_cut(team, work))
    if cut.staged:
        layer = replace(layer, weight=replace(weight, extent=Extent(staged, 0, staged.size)))
    if cut.staged and not is_staged:
        residents.add(staged, epochs)
        yield _Staging(
            name=task.name, block=task.block, tokens=Tokens(weight.rows), source=weight, result=layer.weight
        )
    yield layer
    yield from [] if cut.copies_operands else layer.operand_copy()


def _columns_first(task: Task, team: Team) -> Task:
    """If only one tile of columns' weights stay in the banks, all rows pass for each in turn."""
    if not isinstance(task, Multiplication) or task.norm or task.carried:
        return task
    tiling = LinearTiling(team.config.geometry, task.width, task.depth)
    return replace(task, groups=task.width // tiling.columns) if tiling.columns_go_first else task


def _synchronised(tasks: Sequence[Task]) -> Iterator[Phase]:
    """A new epoch starts where a task touches what this one has written, or writes what it has touched."""
    epoch, touched, written = 0, set[Extent](), set[Extent]()
    for task in tasks:
        touches = {each.extent for each in task.matrices if each.region.lifetime is not Lifetime.HOST}
        writes = {each.extent for each in task.writes}
        if isinstance(task, _Staging) or any(
            a.overlaps(b) for own, old in ((touches, written), (writes, touched)) for a in own for b in old
        ):
            epoch, touched, written = epoch + 1, set(), set()
        touched |= touches
        written |= writes
        yield Phase(task, epoch)
