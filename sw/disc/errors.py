"""The two ways in which a run can fail."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input or a missing tool. The message names the cause and the cure."""


class DeviceError(RuntimeError):
    """The device reported a fault or stopped making progress."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean {nearest[0]!r}? Choose" if nearest else "choose"
    return UserError(f"unknown {kind} {name!r}; {hint} from {', '.join(names)}")
