"""Output files: checked before the work starts, and replaced only once all of them are written."""

import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from disc.errors import UserError


def check_writable(*paths: Path | None) -> None:
    seen: set[Path] = set()
    for path in filter(None, paths):
        try:
            if path.is_dir():
                raise UserError(f"{path} is a folder; give a file name")
            if _is_stream(path):
                continue
            if not path.resolve().parent.is_dir():
                raise UserError(f"cannot write {path}: there is no folder {path.parent}; create it first")
            if path.exists() and not os.access(path, os.W_OK):
                raise UserError(f"{path} is read-only; choose another name")
            draft = _draft(path)
            draft.touch()
            draft.unlink()
        except OSError as error:
            raise _cannot_write(path, error) from None
        if path.resolve() in seen:
            raise UserError(f"{path} is named for two outputs; give each its own file")
        seen.add(path.resolve())


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {folder}: {error.strerror}; choose another") from None


def check_suffix(path: Path | None, *suffixes: str) -> None:
    if path and path.suffix.lower() not in suffixes and not _is_stream(path):
        raise UserError(f"{path} is not named for what it will hold; end it with {suffixes[0]}")


def write_files(contents: Mapping[Path, bytes]) -> None:
    drafts = {path: _draft(path) for path in contents if not _is_stream(path)}
    path = None
    try:
        for path, content in contents.items():
            drafts.get(path, path).write_bytes(content)
        for path, draft in drafts.items():
            draft.replace(path.resolve())
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def json_bytes(content: object) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, which cannot be replaced."""
    return path.exists() and not path.is_file()


def _draft(path: Path) -> Path:
    return path.resolve().with_name(f".disc-{secrets.token_hex(4)}.part")


def _cannot_write(path: Path | None, error: OSError) -> UserError:
    return UserError(f"cannot write {path}: {error.strerror}; free some space or choose another place")
