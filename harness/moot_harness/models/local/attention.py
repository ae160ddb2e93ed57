"""Causal attention for a processor. torch's own scores every pair of tokens, and then masks half of them."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

_NAME = "in_strips"
_STRIP = 128  # queries, whose scores stay in the processor's cache


def attend_in_strips(model: Any) -> None:
    """Only where plain attention was to run, and the model lets another take its place."""
    if model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, eager_mask)
        model.set_attn_implementation(_NAME)


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """The shapes are (rows, heads, tokens, width). Several heads of queries may share one of keys."""
    rows, heads, tokens, width = query.shape
    if tokens == 1 or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    query, strips = query * (options.get("scaling") or width**-0.5), []
    for start in range(0, tokens, _STRIP):
        some, seen = slice(start, start + _STRIP), key.shape[2] - max(tokens - start - _STRIP, 0)
        scores = query[:, :, some].reshape(rows, key.shape[1], -1, width) @ key[:, :, :seen].mT
        scores.view(rows, heads, -1, seen).add_(attention_mask[:, :, some, :seen])
        strips.append((scores.softmax(-1) @ value[:, :, :seen]).view(rows, heads, -1, width).transpose(1, 2))
    return torch.cat(strips, dim=1), None
