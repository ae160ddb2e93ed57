"""Checkpoints that `local` must refuse or decode specially. Each is a small model with a real architecture."""

from importlib.util import find_spec

import pytest

from moot_runner.verdicts import split_thinking
from moot_schemas.errors import HarnessFault
from test_local import SMOL, STORY, ask, engine_for, said

pytestmark = [
    pytest.mark.skipif(not find_spec("transformers"), reason="the `local` extra is not installed"),
    pytest.mark.xdist_group("real models"),
]

DIMENSIONS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
HARMONY_TOKENS = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]


@pytest.fixture
def tokenizer():
    import transformers

    return transformers.AutoTokenizer.from_pretrained(SMOL)


def save_checkpoint(directory, tokenizer, architecture="LlamaForCausalLM", config=None, **settings):
    import transformers

    config = config or transformers.LlamaConfig(vocab_size=len(tokenizer), **DIMENSIONS, **settings)
    getattr(transformers, architecture)(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def generate_forced_reply(monkeypatch, directory, tokenizer, reply):
    """Make the model generate the tokens of `reply`, and return the text that the gateway would pass on."""
    from moot_harness.models.local.sequences import Generation

    tokens = tokenizer.encode(reply, add_special_tokens=False)
    choose = Generation.choose
    monkeypatch.setattr(Generation, "choose", lambda self, logits, _: choose(self, logits, tokens[len(self.written)]))
    [completion] = ask(engine_for(save_checkpoint(directory, tokenizer)), said("Is it right?", len(tokens)))
    return split_thinking(completion.text)[1]


def test_a_real_cross_encoder_is_refused():
    with pytest.raises(HarnessFault, match="BertForSequenceClassification, has no trained generation head"):
        engine_for("cross-encoder/ms-marco-MiniLM-L6-v2")


def test_a_classifier_with_tied_embeddings_is_refused(tmp_path, tokenizer):
    name = save_checkpoint(tmp_path, tokenizer, "LlamaForSequenceClassification", tie_word_embeddings=True)
    with pytest.raises(HarnessFault, match="no trained generation head"):
        engine_for(name)


def test_a_checkpoint_without_a_head_is_refused(tmp_path, tokenizer):
    name = save_checkpoint(tmp_path, tokenizer, "LlamaModel", tie_word_embeddings=False)
    with pytest.raises(HarnessFault, match=r"would be untrained: lm_head\.weight"):
        engine_for(name)


@pytest.mark.parametrize(("reply", "expected"), [("It could be 4, or", ""), ("Add them.</think>No.<|im_end|>", "No.")])
def test_thinking_that_the_template_opens_is_hidden(tmp_path, tokenizer, monkeypatch, reply, expected):
    tokenizer.chat_template += "<think>\n"
    assert generate_forced_reply(monkeypatch, tmp_path, tokenizer, reply) == expected


@pytest.mark.parametrize(
    ("special_tokens", "reply"),
    [
        (["[THINK]", "[/THINK]"], "[THINK]Add them.[/THINK]No."),
        (["<|channel>", "<channel|>"], "<|channel>thought\nAdd them.<channel|>No."),
        (HARMONY_TOKENS, "<|channel|>analysis<|message|>2+2<|end|><|start|>assistant<|channel|>final<|message|>No."),
    ],
)
def test_thinking_between_special_tokens_is_hidden(tmp_path, tokenizer, monkeypatch, special_tokens, reply):
    tokenizer.add_tokens(special_tokens, special_tokens=True)
    assert generate_forced_reply(monkeypatch, tmp_path, tokenizer, reply + "<|im_end|>") == "No."


def test_the_context_length_is_read_from_a_nested_text_config(tmp_path, tokenizer):
    import transformers

    text_config = {"vocab_size": len(tokenizer), "max_position_embeddings": 64, "num_key_value_heads": 1, **DIMENSIONS}
    config = transformers.Gemma3Config(text_config=text_config, vision_config=DIMENSIONS)
    name = save_checkpoint(tmp_path, tokenizer, "Gemma3ForConditionalGeneration", config)
    overlong, short = ask(engine_for(name), said(STORY * 4), said("Hi."))
    assert (overlong.fault, short.fault) == ("too_long", None)
    assert "the model takes 64" in overlong.text
