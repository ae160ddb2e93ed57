"""Batched decoding by transformers' own `generate`: for encoder-decoders, and causal models of any other build."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import GenerationConfig

from moot_harness.models.local.sequences import Generation, batches, choose_all, left_padded


class General:
    def __init__(self, model: Any, batch_size: int, prefill_tokens: int) -> None:
        self._model, self._batch_size, self._tokens = model, batch_size, max(8 * prefill_tokens, 8192)
        # Tokens are chosen here, so none of the model's own sampling defaults may apply.
        stock = model.generation_config
        model.generation_config = GenerationConfig(
            decoder_start_token_id=stock.decoder_start_token_id, bos_token_id=stock.bos_token_id, pad_token_id=0
        )

    def run(self, waiting: list[Generation]) -> Iterator[Generation]:
        for batch in batches(waiting, lambda each: len(each.prompt) + each.cap, self._batch_size, self._tokens):
            self._generate(batch)
            yield from batch

    def _generate(self, batch: list[Generation]) -> None:
        device = self._model.device

        def force(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            chosen = torch.tensor(choose_all(batch, logits), device=device)
            return torch.full_like(logits, -torch.inf).scatter(1, chosen[:, None], 0)

        # An encoder's positions count from its first token, so its padding goes on the right.
        step = -1 if self._model.config.is_encoder_decoder else 1
        tokens = left_padded([each.prompt[::step] for each in batch], device)
        mask = left_padded([[1] * len(each.prompt) for each in batch], device)
        self._model.generate(
            input_ids=tokens.flip(1) if step < 0 else tokens,
            attention_mask=mask.flip(1) if step < 0 else mask,
            max_new_tokens=max(each.cap for each in batch),
            logits_processor=[force],
            stopping_criteria=[lambda *_, **__: torch.tensor([each.done for each in batch], device=device)],
        )
