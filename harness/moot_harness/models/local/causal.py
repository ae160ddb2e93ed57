"""Batched decoding for causal models whose layers all keep plain attention states, which is most of them."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from transformers import Cache, DynamicLayer

from moot_harness.models.local.prefixes import BLOCK, Prefixes
from moot_harness.models.local.sequences import Generation, batches, choose_all, left_padded

STATE_BYTES = 2**31  # for a batch's states, and the same again for those kept


class _Layer(DynamicLayer):
    """Writes into room that is already there. The stock layer copies all of its states for each new token."""

    def __init__(self, room: torch.Tensor, used: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._room, self.is_initialized, self.device = room, True, room.device
        self._show(used)

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any) -> tuple[Any, Any]:
        start, end = self._used, self._used + key_states.shape[-2]
        self._room[0, ..., start:end, :], self._room[1, ..., start:end, :] = key_states, value_states
        self._show(end)
        return self.keys, self.values

    def _show(self, used: int) -> None:
        self._used = used
        self.keys, self.values = self._room[..., :used, :]


def state_shape(model: Any) -> tuple[int, int, int] | None:
    """Layers, heads and width, if this module can run the model."""
    if not {"cache", "position_ids", "logits_to_keep"} <= inspect.signature(model.forward).parameters.keys():
        return None
    cache = model(input_ids=torch.zeros((1, 1), dtype=torch.long, device=model.device), use_cache=True).cache
    layers = getattr(cache, "layers", [None])
    if any(type(layer) is not DynamicLayer or layer.keys is None for layer in layers):
        return None
    (_, heads, _, width), *others = {part.shape for layer in layers for part in (layer.keys, layer.values)}
    return None if others else (len(layers), heads, width)


class Causal:
    def __init__(self, model: Any, shape: tuple[int, int, int], batch_size: int, prefill_tokens: int) -> None:
        self._model, self._shape, self._batch_size, self._prefill_tokens = model, shape, batch_size, prefill_tokens
        self._state_tokens = STATE_BYTES // (2 * shape[0] * shape[1] * shape[2] * model.dtype.itemsize)
        self._prefixes = Prefixes(self._state_tokens)
        self._last_position = getattr(model.config.get_text_config(), "max_position_embeddings", 2**31) - 1

    def run(self, waiting: list[Generation]) -> Iterator[Generation]:
        """Each of them, when it is done."""
        for cap in sorted({each.cap for each in waiting}):
            alike = [each for each in waiting if each.cap == cap]
            if cap == 1:
                yield from (each for each, _ in self._prefill(alike))
                continue
            for batch in batches(alike, lambda each: len(each.prompt) + each.cap, self._batch_size, self._state_tokens):
                yield from self._decode(batch, cap)

    def _prefill(self, waiting: list[Generation]) -> Iterator[tuple[Generation, torch.Tensor]]:
        """Reads each prompt and chooses its first token. A row is: padding, known start, padding, the rest."""
        device = self._model.device

        def unknown(each: Generation) -> int:
            return len(each.prompt) - BLOCK * len(self._prefixes.find(each.prompt))

        turns = self._prefixes.in_turns(waiting, lambda each: each.prompt)
        for batch in (
            each for turn in turns for each in batches(turn, unknown, self._batch_size, self._prefill_tokens)
        ):
            starts = [self._prefixes.find(each.prompt) for each in batch]
            known = [BLOCK * len(blocks) for blocks in starts]
            tokens = left_padded([each.prompt[size:] for each, size in zip(batch, known, strict=True)], device)
            past = max(known)
            room = self._room(len(batch), past + tokens.shape[1])
            mask = torch.zeros((len(batch), room.shape[-2]), dtype=torch.long, device=device)
            for row, (each, blocks, size) in enumerate(zip(batch, starts, known, strict=True)):
                if blocks:
                    room[:, :, row, :, past - size : past] = torch.cat(blocks, dim=-2)
                mask[row, past - size : past] = mask[row, size - len(each.prompt) :] = 1
            choose_all(batch, self._step(tokens, mask, Cache([_Layer(layer, past) for layer in room])))
            for row, (each, size) in enumerate(zip(batch, known, strict=True)):
                state = room[:, :, row, :, -len(each.prompt) :]
                if size and len(each.prompt) - size < tokens.shape[1]:  # the known start moves up, past the padding
                    state[..., :size, :] = room[:, :, row, :, past - size : past].clone()
                self._prefixes.keep(each.prompt, state)
                yield each, state

    def _decode(self, batch: list[Generation], cap: int) -> Iterator[Generation]:
        used = max(len(each.prompt) for each in batch)
        room = self._room(len(batch), used + min(cap, 8 * BLOCK))
        for each, state in self._prefill(batch):
            room[:, :, batch.index(each), :, used - len(each.prompt) : used] = state
        mask = left_padded([[1] * len(each.prompt) for each in batch], room.device)
        cache, told = None, set[Generation]()
        while True:
            yield from (each for each in batch if each.done and each not in told)
            told = {each for each in batch if each.done}
            if not (rows := [row for row, each in enumerate(batch) if each not in told]):
                return
            # Moving states costs about as much as a step, so finished rows ride along until they are many.
            if len(rows) <= 0.75 * len(batch) or used == room.shape[-2]:
                moved = self._room(len(rows), used + 8 * BLOCK)
                for new, old in enumerate(rows):
                    moved[:, :, new, :, :used] = room[:, :, old, :, :used]
                batch, room, mask, cache = [batch[row] for row in rows], moved, mask[rows], None
            cache = cache or Cache([_Layer(layer, used) for layer in room])
            mask, used = torch.nn.functional.pad(mask, (0, 1), value=1), used + 1
            choose_all(
                batch, self._step(left_padded([each.written[-1:] or [0] for each in batch], room.device), mask, cache)
            )

    def _room(self, rows: int, tokens: int) -> torch.Tensor:
        layers, heads, width = self._shape
        return torch.zeros((layers, 2, rows, heads, tokens, width), dtype=self._model.dtype, device=self._model.device)

    def _step(self, tokens: torch.Tensor, mask: torch.Tensor, cache: Any) -> torch.Tensor:
        # A finished row that rides along must not run past the model's last position.
        positions = (mask.cumsum(-1) - 1).clamp(0, self._last_position)[:, -tokens.shape[1] :]
        output = self._model(
            input_ids=tokens, attention_mask=mask, position_ids=positions, cache=cache, logits_to_keep=1
        )
        logits: torch.Tensor = output.logits[:, -1]
        return logits
