"""Read a module's parameters, and refuse by name whatever would otherwise be ignored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from diffusers.models import activations, attention, attention_processor, embeddings, normalization
from torch import nn

from disc.errors import UserError
from disc.numbers.formats import Floats

# Exact types: a subclass, such as a quantised linear layer, may compute something else.
_LAYERS = {
    *(nn.ModuleList, nn.Linear, nn.Conv2d, nn.Embedding, nn.LayerNorm, nn.Dropout, nn.SiLU, nn.GELU),
    *(attention.BasicTransformerBlock, attention.FeedForward, attention_processor.Attention),
    *(activations.GELU, normalization.AdaLayerNormZero, normalization.AdaLayerNormSingle),
    *(embeddings.PatchEmbed, embeddings.Timesteps, embeddings.TimestepEmbedding, embeddings.LabelEmbedding),
    *(embeddings.CombinedTimestepLabelEmbeddings, embeddings.PixArtAlphaCombinedTimestepSizeEmbeddings),
    embeddings.PixArtAlphaTextProjection,
}
_PLAIN_PROCESSORS = {
    attention_processor.AttnProcessor,
    attention_processor.AttnProcessor2_0,
    attention_processor.FusedAttnProcessor2_0,
    attention_processor.SlicedAttnProcessor,
    attention_processor.XFormersAttnProcessor,
}
_OPTIONS = {
    "activation_fn": ("gelu-approximate", "gelu"),
    "attention_type": ("default", None),
    "only_cross_attention": (False,),
    "double_self_attention": (False,),
}
_FUSED_COPIES = (".to_qkv.", ".to_kv.")  # what `fuse_qkv_projections` adds beside the originals


@dataclass(frozen=True, eq=False)
class Affine:
    weight: Floats
    bias: Floats

    def __call__(self, vector: Floats) -> Floats:
        return self.weight @ vector + self.bias


class Weights:
    def __init__(self, module: Any) -> None:
        _refuse_unsupported(module)
        self._names = {id(parameter): name for name, parameter in module.named_parameters()}
        self._unread = {key for key, name in self._names.items() if not any(c in name for c in _FUSED_COPIES)}

    def read(self, tensor: torch.Tensor) -> Floats:
        name = self._names.get(id(tensor), "the position table")
        if tensor.is_meta:
            raise UserError(f"{name} is not loaded; load the model without offloading")
        values = tensor.detach().to("cpu", torch.float32).numpy()
        if not np.isfinite(values).all():
            raise UserError(f"{name} holds NaN or infinity; fetch or save the weights again")
        self._unread.discard(id(tensor))
        return values

    def affine(self, layer: Any) -> Affine:
        """A linear layer, or a convolution over whole patches."""
        weight = self.read(layer.weight)
        bias = np.zeros(len(weight), np.float32) if layer.bias is None else self.read(layer.bias)
        return Affine(weight.reshape(len(weight), -1), bias)

    def refuse_unread(self) -> None:
        for key, name in self._names.items():
            if key in self._unread:
                raise UserError(f"the parameter {name} is not part of DiT or PixArt; remove its layer")


def _refuse_unsupported(module: Any) -> None:
    for option, allowed in _OPTIONS.items():
        value = module.config.get(option, allowed[0])
        if value not in allowed:
            raise UserError(f"{option}={value!r} is not supported; use a model with {option}={allowed[0]!r}")
    for name, layer in module.named_modules():
        kind = type(layer)
        if name and kind not in _LAYERS:
            is_lora = "lora" in f"{kind.__module__}.{kind.__name__}".lower()
            cure = (
                "call fuse_lora() and then unload_lora_weights()" if is_lora else "use diffusers' own layer"
            )
            raise UserError(f"the layer {name} ({kind.__module__}.{kind.__name__}) is not supported; {cure}")
        if kind is attention_processor.Attention and type(layer.processor) not in _PLAIN_PROCESSORS:
            raise UserError(
                f"the attention processor {type(layer.processor).__name__} of {name} is not supported; "
                "set AttnProcessor2_0"
            )
