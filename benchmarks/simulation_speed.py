"""Simulated cycles a second on dense passes of `demo` on `small`, in CPU time on one core.

Two pictures of different lengths are drawn, so that their difference leaves out the start-up.
"""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import reporting

ROOT = Path(__file__).parents[1]
_STEPS, _ROUNDS = (1, 4), 3
_DISC = [sys.executable, "-c", "import sys; from disc_cli.main import main; sys.exit(main())"]
_PICTURE = "generate --backend rtl --method dense --guidance 1 --latents latent.npy --json figures.json"


def drawn(tree: Path, steps: int) -> tuple[int, float]:
    """Its cycles and CPU seconds, with the code in `tree`."""
    path = os.pathsep.join(str(tree / each) for each in ("sw", "hw", "sim", "synth"))
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    with TemporaryDirectory() as folder:
        command = [*_DISC, *_PICTURE.split(), "--steps", str(steps)]
        environment = os.environ | {"PYTHONPATH": path}
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        cycles = json.loads(Path(folder, "figures.json").read_text())["cycles"]
    return cycles, resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def speeds(trees: dict[str, Path]) -> reporting.Table:
    """They take turns and the fastest run counts, since a shared machine's pace drifts."""
    runs = {(name, steps): [] for name in trees for steps in _STEPS}
    for _ in range(_ROUNDS):
        for (name, steps), results in runs.items():
            results.append(drawn(trees[name], steps))
    table = {}
    for name in trees:
        short, long = (min(runs[name, steps]) for steps in _STEPS)
        table[name] = {"Cycles a second": round((long[0] - short[0]) / (long[1] - short[1]), -3)}
    return table


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--against", metavar="REVISION", help="also time that one")
    options, trees = parser.parse_args(), {"`small`": ROOT}
    with TemporaryDirectory() as folder:
        if options.against:
            archive = subprocess.check_output(["git", "archive", options.against], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
            trees[f"`small` at {options.against}"] = Path(folder)
        table = speeds(trees)
    reporting.report(table, options)


if __name__ == "__main__":
    main()
