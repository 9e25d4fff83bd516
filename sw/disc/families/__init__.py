"""Model families: from a diffusers transformer to a graph of operators."""

from typing import Any

from diffusers.models.transformers.dit_transformer_2d import DiTTransformer2DModel
from diffusers.models.transformers.pixart_transformer_2d import PixArtTransformer2DModel
from diffusers.models.transformers.transformer_2d import Transformer2DModel

from disc.errors import UserError
from disc.families.denoiser import Condition, Denoiser
from disc.families.dit import DiT
from disc.families.pixart import PixArt
from disc.families.weights import Weights

__all__ = ["Condition", "Denoiser", "import_transformer"]

# By `norm_type`, which also tells the families apart in the older Transformer2DModel.
_FAMILIES = {"ada_norm_zero": DiT, "ada_norm_single": PixArt}


def import_transformer(module: Any) -> Denoiser:
    """Read a diffusers transformer. Weights that are float32 on the CPU are shared, not copied."""
    kind = type(module).__name__
    if not isinstance(module, DiTTransformer2DModel | PixArtTransformer2DModel | Transformer2DModel):
        raise UserError(f"{kind} is not supported; use a DiTTransformer2DModel or a PixArtTransformer2DModel")
    norm_type = module.config["norm_type"]
    if norm_type not in _FAMILIES or module.config["patch_size"] is None:
        raise UserError(
            f"{kind} with norm_type={norm_type!r} and patch_size={module.config['patch_size']} is not "
            f"supported; use a model with patches whose norm_type is {' or '.join(_FAMILIES)}"
        )
    weights = Weights(module)
    denoiser = _FAMILIES[norm_type](module, weights)
    weights.refuse_unread()
    return denoiser
