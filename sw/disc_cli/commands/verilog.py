"""`disc verilog`. It must not import torch."""

from argparse import Namespace

from disc.config import load_config
from disc.errors import UserError
from disc_cli.outputs import check_writable, write_files
from disc_hw.export import verilog_files


def run(options: Namespace) -> int:
    config = load_config(options.config)
    folder = options.output
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {folder}: {error.strerror}; choose another") from None
    check_writable(folder / "disc_top.v")
    files = {folder / name: text.encode() for name, text in verilog_files(config).items()}
    check_writable(*files)
    write_files(files)
    print(*files, sep="\n")
    return 0
