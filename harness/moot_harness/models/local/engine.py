"""Loads a model, and turns calls into tokens and back."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import torch
import transformers

from moot_harness.bench.models import Model
from moot_harness.models.local.attention import attend_in_strips
from moot_harness.models.local.causal import Causal, state_shape
from moot_harness.models.local.general import General
from moot_harness.models.local.packing import pack
from moot_harness.models.local.sequences import Generation
from moot_harness.models.provider import label_of
from moot_harness.records.calls import Completion, Request
from moot_runner.verdicts import find_open_marker, has_thinking_marker, split_thinking
from moot_schemas.errors import HarnessFault
from moot_schemas.text import some
from moot_schemas.wire import Fault, Faulted

_NON_GENERATIVE_ARCHITECTURE = re.compile("Classification|Reward|QuestionAnswering|MultipleChoice|MaskedLM|PreTraining")


def default_precision(device: torch.device) -> str:
    """bfloat16 is several times faster where the hardware has it, and several times slower where not."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported() else "float32"
    return "bfloat16" if re.search(r"\b(avx512_|amx_)?bf16\b", Path("/proc/cpuinfo").read_text()) else "float32"


def _load_generative_model(name: str, config: Any, precision: str) -> Any:
    """Load the checkpoint `name`, or raise `HarnessFault` if it was not trained to generate text."""
    advice = "Use a causal or sequence-to-sequence language model."
    # With tied embeddings, a classifier loads as a language model without any missing weight.
    for architecture in config.architectures or ():
        if _NON_GENERATIVE_ARCHITECTURE.search(architecture):
            raise HarnessFault(f"Its architecture, {architecture}, has no trained generation head. {advice}")
    loader: Any = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    model, report = loader.from_pretrained(
        name, config=config, dtype=getattr(torch, precision), output_loading_info=True
    )
    if report["missing_keys"]:
        missing_weights = some(sorted(report["missing_keys"]))
        raise HarnessFault(f"Its checkpoint lacks weights, which would be untrained: {missing_weights}. {advice}")
    return model


class Engine:
    @torch.inference_mode()
    def __init__(self, settings: Model) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        device = torch.device(settings.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        precision = settings.precision or default_precision(device)
        config = transformers.AutoConfig.from_pretrained(settings.model, trust_remote_code=False)
        self._split = config.is_encoder_decoder
        model = _load_generative_model(settings.model, config, precision).to(device)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(settings.model, config=config)
        self._served_as = f"{settings.name} ({precision}, {device.type})"
        text_config = config.get_text_config()
        lengths = (getattr(text_config, name, None) for name in ("max_position_embeddings", "n_positions"))
        self._context: int = settings.context or next(filter(None, lengths), self._tokenizer.model_max_length)
        ends = model.generation_config.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id}
        specials = [each.content for each in self._tokenizer.added_tokens_decoder.values() if each.special]
        self._specials = re.compile("|".join(map(re.escape, specials)) or "(?!)")
        self._label_tokens: dict[tuple[str, ...], dict[str, list[int]]] = {}
        self._head, self._exact = model.get_output_embeddings(), False
        self._head.register_forward_hook(self._in_float32)

        if device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":  # with AVX2 it gains nothing
            pack(model)
        # A few hundred tokens fill a processor, and more in one batch only add padding.
        batch_size, at_once = settings.batch_size or 64, 384 if device.type == "cpu" else 8192
        shape = None if self._split else state_shape(model)
        if shape and device.type == "cpu":
            attend_in_strips(model)
        self._decoder = Causal(model, shape, batch_size, at_once) if shape else General(model, batch_size, at_once)

    @torch.inference_mode()
    def answer(
        self, calls: Sequence[tuple[Request, int]], abandoned: Callable[[int], bool]
    ) -> Iterator[tuple[int, Completion]]:
        """For each call its place and its completion, as they finish."""
        waiting: list[Generation] = []
        sharing: dict[object, list[int]] = {}
        for place, (request, seed) in enumerate(calls):
            try:
                prompt, cap = self._prepare(request)
            except Faulted as error:
                yield place, Completion(error.reason, fault=error.fault, input_tokens=0, output_tokens=0)
                continue
            # Greedy calls that are alike have one answer, as when a pair's two cases each ask about both orders.
            likeness = place if request.temperature else (tuple(prompt), cap, request.stop, request.labels)
            places = sharing.setdefault(likeness, [])
            places.append(place)
            if len(places) == 1:
                waiting.append(Generation(places, request, seed, prompt, cap, self._ends, self._decode, abandoned))
        for self._exact in (True, False):
            for each in self._decoder.run([each for each in waiting if bool(each.request.labels) == self._exact]):
                if not each.abandoned():
                    yield from ((place, self._completion(each)) for place in each.places)

    def _prepare(self, request: Request) -> tuple[list[int], int]:
        """Text that spells a control token is broken up, so that an item cannot end its own message."""
        said = [(m.role, self._specials.sub(lambda t: f"{t[0][0]} {t[0][1:]}", m.content)) for m in request.messages]
        start = said.pop()[1] if said[-1][0] == "assistant" else ""
        templated = bool(self._tokenizer.chat_template)
        try:
            if templated:
                messages = [{"role": role, "content": content} for role, content in said]
                text = self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) + start
            else:
                text = "\n\n".join([*(content for _, content in said), start])
        except (jinja2.TemplateError, ValueError, LookupError) as error:
            raise Faulted(Fault.REJECTED, f"The model's chat template refuses these messages: {error}") from None
        prompt = self._tokenizer.encode(text, add_special_tokens=not templated)
        room = self._context - (0 if self._split else len(prompt))
        if len(prompt) > self._context or room < 1:
            raise Faulted(
                Fault.TOO_LONG, f"The prompt has {len(prompt):,} tokens, and the model takes {self._context:,}."
            )
        for label, tokens in self._tokens_of(request.labels).items():
            if not tokens:
                raise Faulted(Fault.REJECTED, f"No token of this model tells the label {label!r} from the others.")
        return prompt, min(request.max_tokens or room, room)

    def _completion(self, done: Generation) -> Completion:
        request = done.request
        probabilities: dict[str, float | None] | None = None
        if done.first_logits is not None:
            chances = done.first_logits.softmax(-1)
            probabilities = {label: float(chances[ids].sum()) for label, ids in self._tokens_of(request.labels).items()}
        sent = {"max_tokens": done.cap, "temperature": request.temperature, "top_p": request.top_p}
        thinking, text = self._split_thinking(done)
        return Completion(
            text,
            thinking,
            cut=not done.stopped,
            probabilities=probabilities,
            input_tokens=len(done.prompt),
            output_tokens=len(done.written),
            served_as=self._served_as,
            sent={name: value for name, value in sent.items() if value is not None},
        )

    def _decode(self, tokens: list[int]) -> str:
        """Decode `tokens`. Special tokens are kept only in a reply with thinking, whose markers can consist of them."""
        text: str = self._tokenizer.decode(tokens, skip_special_tokens=False)
        if not has_thinking_marker(text):
            text = self._tokenizer.decode(tokens, skip_special_tokens=True)
        return text

    def _split_thinking(self, generation: Generation) -> tuple[str, str]:
        """Split the reply into thinking and visible text. The prompt can already have opened the thinking."""
        prefill = generation.request.prefill
        open_marker = find_open_marker(prefill) if has_thinking_marker(prefill) else self._template_open_marker
        thinking, text = split_thinking(open_marker + generation.text)
        return self._specials.sub("", thinking), self._specials.sub("", text)

    @cached_property
    def _template_open_marker(self) -> str:
        """Return the opening thinking marker with which the chat template ends a prompt, or an empty string."""
        if not self._tokenizer.chat_template:
            return ""
        messages = [{"role": "user", "content": "Hello."}]
        prompt = self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return find_open_marker(prompt)

    def _in_float32(self, head: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
        """In bfloat16 two labels' logits often come out equal."""
        if not self._exact or output.dtype == torch.float32:
            return output
        return torch.nn.functional.linear(inputs[0].float(), *self._exact_head)

    @cached_property
    def _exact_head(self) -> list[torch.Tensor]:
        return [part.float() for part in self._head.parameters()]

    def _tokens_of(self, labels: tuple[str, ...]) -> dict[str, list[int]]:
        if labels not in self._label_tokens:
            found: dict[str, list[int]] = {label: [] for label in labels}
            pieces = {piece for label in labels for size in range(len(label)) for piece in [label[: size + 1].lower()]}
            for number, token in (pair for piece in pieces for pair in self._vocabulary.get(piece, [])):
                if label := label_of(token, labels):
                    found[label].append(number)
            self._label_tokens = {labels: found, **(self._label_tokens if len(self._label_tokens) < 64 else {})}
        return self._label_tokens[labels]

    @cached_property
    def _vocabulary(self) -> dict[str, list[tuple[int, str]]]:
        """Tokens by their text, without case or surrounding space."""
        vocabulary: dict[str, list[tuple[int, str]]] = {}
        for number, token in enumerate(self._tokenizer.batch_decode([[n] for n in range(len(self._tokenizer))])):
            vocabulary.setdefault(token.strip().lower(), []).append((number, token))
        return vocabulary
