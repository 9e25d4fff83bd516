"""A cache of build products, keyed by a hash of their inputs and safe for concurrent runs."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from disc.cache import cache_folder
from disc.errors import UserError


def cached_build(kind: str, inputs: object, make: Callable[[Path], None]) -> Path:
    """The folder that `make` has filled for these `inputs`, whose `repr` must describe them fully.

    A folder gets its name only when it is complete, so an interrupted build is never used.
    """
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]
    folder = cache_folder() / "builds" / f"{kind}-{digest}"
    if folder.is_dir():
        return folder
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise UserError(
            f"cannot write to {folder.parent} ({error.strerror}); set DISC_CACHE to a writable folder"
        ) from None
    try:
        if not folder.is_dir():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(folder)
    finally:
        lock.release()
    return folder
