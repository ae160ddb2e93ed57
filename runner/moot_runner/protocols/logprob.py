"""Check that the probabilities of a reply's first token can decide a verdict."""

import itertools
import re
from collections.abc import Iterable, Mapping

from moot_runner.verdicts import get_rules_version
from moot_schemas.wire import Fault, Faulted

MIN_LABEL_PROBABILITY = 1e-3
_ADVICE = 'Use read = "text", as the protocol answer-only does.'


def find_token_conflict(labels: Iterable[str]) -> str | None:
    """Return an error message if a first token cannot identify each of `labels`, and None otherwise."""
    if get_rules_version() == 1:
        return None
    labels = list(labels)
    for label in labels:
        # Many tokenizers split a number into its sign and single digits, so "10" would be read as "1".
        if len(label) > 1 and re.fullmatch(r"[-+]?[\d.]+", label):
            return f'read = "logprob" reads one token, and the label {label!r} can take several. {_ADVICE}'
    for label, other in itertools.permutations(labels, 2):
        if other.casefold().startswith(_get_first_word(label)) and _is_ambiguous_prefix(label, other):
            return f'read = "logprob" reads one token, and the labels {label!r} and {other!r} start alike. {_ADVICE}'
    return None


def _get_first_word(label: str) -> str:
    """Return the longest prefix of `label` that a tokenizer could keep in one token."""
    word = re.match(r"[^\W\d_]+", label)
    return (word[0] if word else label[:1]).casefold()


def _is_ambiguous_prefix(label: str, other: str) -> bool:
    """Return whether `other` can start with the token of `label`. "no" and "none" are each one common token."""
    word = _get_first_word(label)
    return word == _get_first_word(other) or len(word) > 2


def require_label_probability(probabilities: Mapping[str, float | None]) -> None:
    """Raise `Faulted` if the labels are together so improbable that their ratio is noise."""
    total = sum(probability or 0 for probability in probabilities.values())
    minimum = MIN_LABEL_PROBABILITY if get_rules_version() > 1 else 0
    if total == 0 or total < minimum:
        raise Faulted(
            Fault.UNREADABLE,
            f"The labels have a total probability of {total:.2g} as the judge's first token, below the minimum of "
            f'{MIN_LABEL_PROBABILITY}. Try stem = true, or read = "text" for a model that thinks first.',
        )
