"""Reading the TOML files that people write."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from disc.errors import UserError


def read_toml(path: str | Path, kind: str) -> dict[str, Any]:
    """A file's settings with lower-case keys, however the editor encoded it. `kind` names it in errors."""
    try:
        raw = Path(path).expanduser().read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if wide else "utf-8-sig", errors="replace")
        return _lower_keys(tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n")))
    except OSError as error:
        raise UserError(f"cannot read the {kind} {path}: {error.strerror}; check the path") from None
    except ValueError as error:
        raise UserError(
            f'the {kind} {path} is not valid TOML: {error}; write key = 1 or key = "text"'
        ) from None


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise ValueError(f"{key} is set twice")
        lowered[key.lower()] = _lower_keys(value) if isinstance(value, dict) else value
    return lowered
