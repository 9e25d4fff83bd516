"""The trained models that ship in the package."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Demo:
    folder: Path
    guidance: float
    text_encoder: str | None = None
    """Its name on the Hugging Face Hub."""
    text_tokens: int = 0
    prompt: str | None = None
    """Drawn unless the user gives another."""
    calibration_prompts: tuple[str, ...] = ()


SAMPLE_TRACE = Path(__file__).parent / "sample_trace.safetensors"
"""A small part of `demo` at work, for the exported testbench."""

DEMOS = {
    "demo": Demo(Path(__file__).parent / "demo", guidance=2.0),
    "demo-text": Demo(
        Path(__file__).parent / "demo-text",
        guidance=2.0,
        text_encoder="google-t5/t5-small",
        text_tokens=24,
        prompt="shirt, bag, sandal, dress",
        calibration_prompts=(
            "top, trousers, sweater, dress",
            "coat, sandal, shirt, sneaker",
            "bag, boot, trousers, top",
            "sneaker, coat, boot, bag",
        ),
    ),
}
