"""An accelerator for diffusion transformers. docs/python.md describes these names."""

from typing import TYPE_CHECKING, Any

from disc.errors import DeviceError, UserError

if TYPE_CHECKING:
    from disc.pipeline.acceleration import accelerate, report, restore

__all__ = ["DeviceError", "UserError", "accelerate", "report", "restore"]


def __getattr__(name: str) -> Any:
    """Import torch only for those who use it."""
    if name not in __all__:
        raise AttributeError(f"module 'disc' has no attribute {name!r}")
    from disc.pipeline import acceleration

    return getattr(acceleration, name)
