"""How the cores of a team divide a task.

All of them run one program. Each finds its own share from its rank, and from token counts that may be
known only at run time, so the shares stay even whichever tokens CTR leaves.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from disc.compiler.assembly.assembler import Assembler, Value
from disc.compiler.assembly.barriers import Members, Tokens
from disc.isa import instructions as isa
from disc.isa import sharers
from disc.numbers.formats import ceil_div

_WHOLE = 1 << isa.SHARE_BITS

Shares = tuple[Value, Sequence[Tokens]]
"""A head or a group of columns, and the cluster's share of each set of tokens in it."""


@dataclass(frozen=True)
class Grid:
    """The cores that work on a task: a team's first ones, as `clusters` of `members`. The others wait.

    One of the two counts is a power of two, and takes the low bits of a rank.
    """

    clusters: int
    members: int = 1
    multicast: bool = False

    @property
    def cores(self) -> int:
        return self.clusters * self.members

    @property
    def members_first(self) -> bool:
        return self.members.bit_count() == 1

    @property
    def member_sharers(self) -> int:
        """Of a load that all of a cluster's members make."""
        return self._sharers(self.members, 1 if self.members_first else self.clusters)

    @property
    def cluster_sharers(self) -> int:
        """Of a load that the same member of every cluster makes."""
        return self._sharers(self.clusters, self.members if self.members_first else 1)

    def _sharers(self, count: int, step: int) -> int:
        axes = (1 << (count - 1).bit_length()) - 1
        return sharers.encode(axes * step * self.multicast, self.cores)


def own_shares(
    code: Assembler, cores: int, grid: Grid, groups: int, sets: Sequence[Tokens]
) -> Iterator[Shares]:
    """Lay the groups' tokens end to end, and give each cluster an equal run."""
    if cores == 1 or not sets:
        yield from ((group, sets) for group in code.count(0, groups))
        return
    clusters = grid.clusters
    with _placed(code, cores, grid) as (cluster, members):
        sets = [replace(tokens, members=members) for tokens in sets]
        if groups % clusters == 0:
            first = cluster * (groups // clusters)
            yield from ((first + index, sets) for index in code.count(0, groups // clusters))
        elif groups == 1:
            yield from _in_group(code, clusters, cluster, groups, 0, sets)
        else:
            with code.variable(cluster * groups) as group:
                # Rounding may give the group before the first, whose share is then empty.
                code.assign_share(group, group, _WHOLE // clusters)
                with code.repeat_while_below(group * clusters, (cluster + 1) * groups):
                    yield from _in_group(code, clusters, cluster, groups, group, sets)
                    code.assign(group, group + 1)


@contextmanager
def _placed(code: Assembler, cores: int, grid: Grid) -> Iterator[tuple[Value, Members | None]]:
    """The number of the core's cluster, and its place there. A core that has none skips what is inside."""
    with code.variable() as low, code.variable() as high:
        code.assign_rank(low)
        with code.unless_below(grid.cores - 1, low if grid.cores < cores else 0):
            cluster, members = low, None
            if grid.members > 1:
                size = grid.members if grid.members_first else grid.clusters
                code.assign_share(high, low, _WHOLE // size)
                code.assign(low, low - high * size)
                cluster, own = (high, low) if grid.members_first else (low, high)
                members = Members(grid.members, own, grid.member_sharers)
            yield cluster, members


def _in_group(
    code: Assembler, clusters: int, cluster: Value, groups: int, group: Value, sets: Sequence[Tokens]
) -> Iterator[Shares]:
    step = ceil_div(_WHOLE, clusters)  # rounded up, so that a group's last cluster reaches its end
    with ExitStack() as stack:
        bounds = [(stack.enter_context(code.variable()), stack.enter_context(code.variable())) for _ in sets]
        with code.variable() as fraction:
            for edge in (0, 1):
                code.assign(fraction, ((cluster + edge) * groups - group * clusters) * step)
                for tokens, bound in zip(sets, bounds, strict=True):
                    code.assign_share(bound[edge], tokens.count, fraction)
        shares = []
        for tokens, (first, end) in zip(sets, bounds, strict=True):
            code.assign(end, end - first)
            total = tokens.count
            typical = (
                ceil_div(total * groups, clusters) if isinstance(total, int) and groups < clusters else None
            )
            shares.append(replace(tokens, count=end, origin=first, typical=typical))
        yield group, shares
