"""`disc sweep`."""

from argparse import Namespace

from disc.errors import UserError
from disc.host.notices import warn
from disc_cli.front_plot import is_front_plot, plot_front
from disc_cli.outputs import Files, check_suffix
from disc_sim.physical.clocks import SYNTHESISED_GHZ
from disc_studies import sweep
from disc_studies.options import EstimateOptions, only

_ARGUMENTS = ("methods", "max_area", "max_power", "output", "fresh", "jobs", "scheduler")


def run(options: Namespace, files: Files) -> int:
    check_suffix(options.output, ".csv")
    check_suffix(options.plot, ".svg")
    if not (plot := options.plot) and options.output.suffix.lower() == ".csv":
        plot = options.output.with_suffix(".svg")
        if plot.exists() and not is_front_plot(plot):
            warn(f"{plot} is not a plot of a sweep, so it stays and none is drawn; name one with --plot")
            plot = None
        else:
            files.claim(plot)
    axes = [*options.vary, *((key.strip().lower(), [value]) for key, value in options.settings)]
    for key in (key for key, values in axes if dict(axes)[key] is not values):
        raise UserError(f"--vary {key} is given twice; list all its values once")
    given = only(vars(options), (*_ARGUMENTS, *EstimateOptions.__annotations__))
    table = sweep(options.model, vary=dict(axes), **given)

    if plot:
        files.write({plot: plot_front(table)})
    illegal = sum(bool(row["error"]) for row in table)
    print(f"{len(table.modelled)} points modelled, and {illegal} illegal. The Pareto front:")
    print(f"{'seconds':>10}{'joules':>10}{'mm²':>10}")
    for row in table.front:
        print(
            "".join(f"{row[name]:>10.4g}" for name in ("seconds", "joules", "area_mm2")) + f"  {row['point']}"
        )
    clocks = f"{min(SYNTHESISED_GHZ.values()):g} to {max(SYNTHESISED_GHZ.values()):g} GHz"
    print(f"Times are at the technology's clock. Synthesised in Nangate 45 nm, the presets support {clocks}.")
    if outside := sum(not row["within_bounds"] for row in table.modelled):
        print(f"{outside} points are outside the bounds on area and power.")
    if stale := [row["stale"] for row in table if row["stale"]]:
        print(f"{len(stale)} rows are marked as stale, and left off the front. The first: {stale[0]}.")
    print(*(f"wrote {path}" for path in (options.output, plot) if path), sep="\n")
    return 0
