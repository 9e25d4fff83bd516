"""The `disc` command. All else is imported inside `main`, where Ctrl-C is caught, and only when needed."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from io import TextIOWrapper

FAILED = 1
MISTAKE = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has mm² and ×
    try:
        with _interruptible():
            return _run(arguments)
    except KeyboardInterrupt:
        return _report("interrupted; no file is left half written", INTERRUPTED)
    except MemoryError:
        return _report("out of memory; close other programs or choose a smaller picture", MISTAKE)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return FAILED
    except OSError as error:
        return _report(f"{error}; check the path, the disk's free space and the permissions", MISTAKE)


def _run(arguments: Sequence[str] | None) -> int:
    from disc.errors import DeviceError, UserError
    from disc.host.garbage import uncollected
    from disc_cli.options import parse
    from disc_cli.outputs import Files

    try:
        options = parse(arguments)
        with _own_warnings_only():
            files = Files(options)
            with uncollected():
                command = import_module(f"disc_cli.commands.{options.command}")
                if arguments is None:  # the process is ours
                    gc.freeze()  # or each collection, and the exit, would search the libraries for seconds
                    atexit.register(gc.freeze)
            return command.run(options, files)
    except UserError as error:
        return _report(error, MISTAKE)
    except DeviceError as error:
        return _report(f"the device failed: {error}", FAILED)


def _report(message: object, status: int) -> int:
    print(f"disc: {message}", file=sys.stderr)
    return status


@contextmanager
def _interruptible() -> Iterator[None]:
    """A library that is interrupted while it loads may raise an error of its own in Ctrl-C's place."""
    pressed = []

    def interrupt(*_: object) -> None:
        pressed.append(True)
        raise KeyboardInterrupt

    if heeded := signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with suppress(ValueError):  # only the main thread gets signals
            signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except Exception:
        if pressed:
            raise KeyboardInterrupt from None
        raise
    finally:
        if heeded:
            with suppress(ValueError):
                signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def _own_warnings_only() -> Iterator[None]:
    """The libraries warn of much that does not apply here, such as the checkpoints' legacy names."""
    import logging

    from disc.host.notices import DiscWarning

    shown = set()

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if issubclass(category, DiscWarning) and str(message) not in shown:
            shown.add(str(message))
            print(f"disc: warning: {message}", file=sys.stderr)

    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", DiscWarning)
            warnings.showwarning = show
            yield
    finally:
        logging.disable(disabled)
