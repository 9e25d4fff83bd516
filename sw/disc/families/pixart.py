"""PixArt-α and PixArt-Σ: cross-attention to text, and one adaLN that all blocks share."""

from typing import Any

import numpy as np

from disc.errors import UserError
from disc.families.builder import Builder
from disc.families.denoiser import Condition, Denoiser, Embedder, silu
from disc.families.weights import Weights
from disc.numbers.formats import Floats

_PIXELS_PER_LATENT = 8  # in the VAE of the models that are conditioned on size


class PixArt(Denoiser):
    def __init__(self, module: Any, weights: Weights) -> None:
        super().__init__(module, weights)
        _check_widths(module)
        blocks, config = module.transformer_blocks, module.config
        self.text_channels = config.caption_channels or config.cross_attention_dim

        self._builder = Builder(weights)
        if self.text_channels is not None:
            self._builder.embed_text(self.text_channels, module.caption_projection)
        self._builder.embed_patches(module.pos_embed.proj)
        for index, block in enumerate(blocks):
            self._builder.block(index, block, block.norm1, block.norm2)
        self.graph = self._builder.finish(module.norm_out, module.proj_out)

        embedder = module.adaln_single.emb
        self._time = Embedder(embedder.time_proj, embedder.timestep_embedder, weights)
        self._sizes = [
            Embedder(embedder.additional_condition_proj, getattr(embedder, name), weights)
            for name in ("resolution_embedder", "aspect_ratio_embedder")
            if embedder.use_additional_conditions
        ]
        self._modulation = weights.affine(module.adaln_single.linear)
        self._tables = [weights.read(block.scale_shift_table).ravel() for block in blocks]
        self._final_table = weights.read(module.scale_shift_table)

    def conditioning(
        self, timestep: float, condition: Condition, height: int, width: int
    ) -> dict[str, Floats]:
        embedded = self._time(timestep)
        if self._sizes:
            resolution, aspect_ratio = self._sizes
            default = (height * _PIXELS_PER_LATENT, width * _PIXELS_PER_LATENT)
            pixels = default if condition.resolution is None else condition.resolution
            ratio = pixels[0] / pixels[1] if condition.aspect_ratio is None else condition.aspect_ratio
            embedded = embedded + np.concatenate([resolution(*pixels), aspect_ratio(ratio)])
        shared = self._modulation(silu(embedded))
        blocks = [table + shared for table in self._tables]
        return self._builder.conditioning(blocks, self._final_table + embedded)


def _check_widths(module: Any) -> None:
    """diffusers builds these models, and fails only when it runs them."""
    config, width = module.config, module.inner_dim
    if config.caption_channels is not None and config.cross_attention_dim != width:
        raise UserError(
            f"cross_attention_dim={config.cross_attention_dim} does not match the projected captions; "
            f"set it to the model's width, {width}"
        )
    if module.use_additional_conditions and width % 3:
        raise UserError(
            f"use_additional_conditions needs a width that 3 divides, not {width}; set it to false"
        )
