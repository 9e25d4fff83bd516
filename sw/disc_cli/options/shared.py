"""Options that several commands have. Each function adds some to a parser."""

import argparse
from collections.abc import Callable

from disc.methods import METHODS
from disc_cli.options import values


def scene(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default="demo", help="demo (default), demo-text, a Hugging Face name or a folder")
    subject = parser.add_mutually_exclusive_group().add_argument
    subject("--label", type=values.whole(0), metavar="N", help="the class to draw (default: 0)")
    subject("--prompt", metavar="TEXT", help="what a text model draws")
    subject("--prompt-embeds", type=values.path, metavar="FILE", help="an encoded prompt, as safetensors")
    add("--steps", type=values.whole(1, 10_000), default=20, metavar="N", help="default: 20")
    add(
        "--guidance",
        type=values.guidance,
        metavar="G",
        help="above 1, both branches run (default: the model's)",
    )
    add("--height", type=values.whole(1), metavar="H", help="in pixels (default: the model's)")
    add("--width", type=values.whole(1), metavar="W", help="in pixels (default: the model's)")


def picture(parser: argparse.ArgumentParser) -> None:
    scene(parser)
    parser.add_argument("--seed", type=values.whole(0, 2**64 - 1), default=0, metavar="N", help="default: 0")
    method(parser)


def method(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--method", default="dense", help=f"{', '.join(METHODS)} or FILE.toml (default: dense)")
    add(
        "--set",
        type=values.setting,
        action="append",
        default=[],
        dest="settings",
        metavar="KEY=VALUE",
        help=", ".join(dict.fromkeys(each.key for recipe in METHODS.values() for each in recipe.settings)),
    )


def picture_outputs(parser: argparse.ArgumentParser, picture: str) -> None:
    parser.add_argument("-o", "--output", type=values.path, metavar="IMAGE.png", help=picture)
    parser.add_argument("--latents", type=values.path, metavar="FILE.npy", help="the final latent")
    parser.add_argument("--json", type=values.path, metavar="FILE", help="the figures")


def config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", default="small", help="tiny, fpga, small (default), paper or FILE.toml")


def device(parser: argparse.ArgumentParser) -> None:
    config(parser)
    parser.add_argument(
        "--memory-latency",
        type=values.whole(1, 100_000),
        metavar="CYCLES",
        help="of the RTL's memory (default: 64)",
    )


def modelling(parser: argparse.ArgumentParser) -> None:
    device(parser)
    technology(parser)
    add = parser.add_argument
    add("--bandwidth", type=values.bandwidth, metavar="BYTES", help="a cycle, of all memory ports together")
    add("--tokens-reused", type=values.up_to(1), metavar="SHARE", help="at each sparse step")
    add("--attention-sparsity", type=values.up_to(1), metavar="SHARE", help="the pairs that masks drop")
    add("--mean-width", type=values.up_to(14), metavar="BITS", help="of FMDQ's differences (default: 4.3)")
    add(
        "--text-tokens", type=values.whole(1, 2**16), metavar="N", help="for a shape's prompts (default: 300)"
    )


def technology(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--technology", type=values.path, metavar="FILE.toml", help="costs (default: 45 nm)")


def jobs(add: Callable[..., object]) -> None:
    add("--jobs", type=values.whole(1, 1024), metavar="N", help="processes (default: one for each core)")
