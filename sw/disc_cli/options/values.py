"""Readers of single values on the command line."""

import argparse
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from disc.errors import unknown


def one_of(kind: str, names: Sequence[str]) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text.lower() not in names:
            raise argparse.ArgumentTypeError(unknown(kind, text, names))
        return text.lower()

    return convert


def whole(least: int, most: float = math.inf) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= most:
            bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"give a whole number {bounds}, not {text!r}")
        return int(text)

    return convert


def guidance(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give a number of at least 0, not {text!r}")


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"give a number above 0, not {text!r}")


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("give a path")
    return Path(text).expanduser()


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write KEY=VALUE, as in period=3, not {text!r}")
    return key, value


def indices(text: str) -> list[int]:
    indices: set[int] = set()
    for part in text.split(","):
        ends = [whole(0, 100_000)(end) for end in part.split("-")]
        if len(ends) > 2 or ends[0] > ends[-1]:
            raise argparse.ArgumentTypeError(f"give numbers and rising ranges, as in 0,4-6, not {text!r}")
        indices.update(range(ends[0], ends[-1] + 1))
    return sorted(indices)


def window(text: str) -> tuple[int, int]:
    ends = [whole(0, 2**63 - 1)(end) for end in text.split(":")]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise argparse.ArgumentTypeError(f"give the first and the last cycle, as in 100:2000, not {text!r}")
    return ends[0], ends[1]


def up_to(most: int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 <= float(text) <= most:
            raise argparse.ArgumentTypeError(f"give a number from 0 to {most}, not {text!r}")
        return float(text)

    return number


def bandwidth(text: str) -> float:
    if (number := positive(text)) < 1:
        raise argparse.ArgumentTypeError(f"give 1 byte a cycle or more, not {text!r}")
    return number


def axis(text: str) -> tuple[str, list[str]]:
    key, equals, listed = text.partition("=")
    choices = list(dict.fromkeys(each.strip() for each in listed.split(",")))
    if not equals or not all(choices):
        raise argparse.ArgumentTypeError(f"write KEY=VALUE,VALUE, as in lanes=16,32, not {text!r}")
    return key.strip().lower(), choices
