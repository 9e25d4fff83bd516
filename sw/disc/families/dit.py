"""DiT: conditioned on a class through adaLN-Zero, with an embedder in every block."""

from typing import Any

from disc.errors import UserError
from disc.families.builder import Builder
from disc.families.denoiser import Condition, Denoiser, Embedder, silu
from disc.families.weights import Weights
from disc.numbers.formats import Floats


class DiT(Denoiser):
    def __init__(self, module: Any, weights: Weights) -> None:
        super().__init__(module, weights)
        blocks = module.transformer_blocks
        if not blocks or any(block.attn2 is not None for block in blocks):
            raise UserError(
                "a DiT needs num_layers of 1 or more and no cross_attention_dim; use another model"
            )
        self.classes = module.config.num_embeds_ada_norm

        self._builder = Builder(weights)
        self._builder.embed_patches(module.pos_embed.proj)
        for index, block in enumerate(blocks):
            self._builder.block(index, block, block.norm1.norm, block.norm3)
        self.graph = self._builder.finish(module.norm_out, module.proj_out_2)

        embedders = [block.norm1.emb for block in blocks]
        self._times = [Embedder(each.time_proj, each.timestep_embedder, weights) for each in embedders]
        self._labels = [weights.read(each.class_embedder.embedding_table.weight) for each in embedders]
        self._modulations = [weights.affine(block.norm1.linear) for block in blocks]
        self._final = weights.affine(module.proj_out_1)

    def tokens(self, height: int, width: int) -> int:
        if height != width:
            raise UserError(
                f"a DiT draws only squares, not a latent of {height}×{width}; make the sides equal"
            )
        return super().tokens(height, width)

    def conditioning(
        self, timestep: float, condition: Condition, height: int, width: int
    ) -> dict[str, Floats]:
        self._check(condition)
        pairs = zip(self._times, self._labels, strict=True)
        embedded = [silu(time(timestep) + labels[condition.label]) for time, labels in pairs]
        blocks = [modulation(each) for modulation, each in zip(self._modulations, embedded, strict=True)]
        return self._builder.conditioning(blocks, self._final(embedded[0]))
