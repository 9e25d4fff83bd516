"""`disc verilog`. It must not import torch."""

import re
from argparse import Namespace
from pathlib import Path

from disc.config import load_config
from disc.errors import UserError
from disc_cli.outputs import check_writable, make_folder, write_files
from disc_synth.ip.folder import FILE_LIST, folder_files


def run(options: Namespace) -> int:
    config, folder = load_config(options.config), options.output
    make_folder(folder)
    check_writable(folder / FILE_LIST)
    earlier = _earlier_modules(folder)
    files = {folder / name: text.encode() for name, text in folder_files(config).items()}
    if not earlier and (taken := next((path for path in files if path.exists()), None)):
        raise UserError(f"{taken} exists, and disc verilog did not write it; choose a new or empty folder")
    for parent in {path.parent for path in files}:
        make_folder(parent)
    check_writable(*files)
    write_files(files)
    for stale in earlier - files.keys():
        stale.unlink(missing_ok=True)
    print(f"wrote {folder / 'disc_top.v'} and {len(files) - 1} more files; start with {folder / 'README.md'}")
    return 0


def _earlier_modules(folder: Path) -> set[Path]:
    """Those of an earlier run into this folder, which may have been for another configuration."""
    listing = folder / FILE_LIST
    names = listing.read_text(errors="replace").split() if listing.is_file() else []
    ours = "disc_top.v" in names and all(re.fullmatch(r"disc_\w+\.v", name) for name in names)
    return {folder / name for name in names if ours}
