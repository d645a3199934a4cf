"""Class probabilities from a language model's first token."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import Any

from aggregator._errors import ConfigError, ReplyError
from aggregator._results import Failure, FailureKind
from aggregator.protocols.prompting import DECORATION

# OpenAI writes -9999 for a token that it didn't rank.
_UNRANKED = -9000
# These open a sentence far more often than they open "theatre" or "italian".
_SENTENCE_OPENERS = {
    "an",
    "as",
    "he",
    "here",
    "in",
    "is",
    "it",
    "no",
    "not",
    "so",
    "the",
    "to",
    "we",
}


def first_token_replies(labels: Sequence[str], *, letters: bool | None) -> dict[str, str]:
    """Choose what the model should write for each label, so that one token tells them apart."""
    # In lower case a common word is usually one token, where its capitalised form is split.
    names = [label.casefold() for label in labels]
    if letters is None:
        letters = not _start_differently(names)
    if not letters:
        return dict(zip(labels, names, strict=True))
    if len(labels) > len(ascii_uppercase):
        raise ConfigError(
            "options: one token can't tell over 26 such labels apart; set logprobs = false"
        )
    return dict(zip(labels, ascii_uppercase, strict=False))


def _start_differently(names: Sequence[str]) -> bool:
    """Without the tokenizer, take three plain characters to be the shortest likely token."""
    starts = sorted(name[:3] for name in names)
    return (
        all(re.fullmatch(r"[a-z]+|[0-9]", start) for start in starts)
        and not any(start in _SENTENCE_OPENERS and start not in names for start in starts)
        and not any(later.startswith(start) for start, later in pairwise(starts))
    )


def are_letters(replies: Mapping[str, str]) -> bool:
    return all(len(reply) == 1 and reply.isalpha() for reply in replies.values())


def opens_a_sentence(tokens: Sequence[Mapping[str, Any]], replies: Mapping[str, str]) -> bool:
    """Tell the "A" of "A fine film", or the "I" of "I'm sorry", from a label's letter."""
    return (
        len(tokens) > 1
        and are_letters(replies)
        and bool(_owners(tokens[0]["token"], replies))
        and re.match(r"['\u2019 ]?\w", tokens[1]["token"]) is not None
    )


def label_probabilities(
    candidates: Sequence[Mapping[str, Any]], replies: Mapping[str, str], min_mass: float
) -> dict[str, float] | Failure:
    """Add up each label's token variants, provided that the labels hold enough probability."""
    ranked = [(c["token"], p) for c in candidates if (p := _probability(c)) > 0]
    if sum(p for _, p in ranked) > 1.05:
        raise ReplyError(
            "the tokens' probabilities add up to over 1; is the server sending logits?"
        )
    mass = dict.fromkeys(replies, 0.0)
    contested = 0.0
    for token, probability in ranked:
        owners = _owners(token, replies)
        if len(owners) == 1:
            mass[owners[0]] += probability
        elif owners:
            contested += probability

    second, best = sorted([0.0, *mass.values()])[-2:]
    if contested > best - second:
        message = "the likeliest tokens fit several labels; set options.letters = true"
        return Failure(FailureKind.NO_VOTE, message)
    if (held := sum(mass.values())) < min_mass:
        return Failure(
            FailureKind.NO_VOTE,
            f"the labels hold only {held:.0%} of the model's probability; add options.examples",
        )
    # A label that wasn't listed is unknown, not impossible: it is below the least one listed.
    if unlisted := [label for label, probability in mass.items() if probability == 0]:
        left_over = max(0.0, 1 - sum(p for _, p in ranked)) / len(unlisted)
        mass |= dict.fromkeys(unlisted, min(left_over, *(p for _, p in ranked)))
    total = sum(mass.values())
    return {label: probability / total for label, probability in mass.items()}


def _probability(candidate: Mapping[str, Any]) -> float:
    logprob = candidate["logprob"]
    if logprob is None:  # How llama.cpp writes minus infinity.
        return 0.0
    if type(logprob) not in (int, float) or not logprob < 1e-3:
        raise ReplyError("a logprob is not a number at or below zero")
    return math.exp(logprob) if logprob > _UNRANKED else 0.0


def _owners(token: str, replies: Mapping[str, str]) -> list[str]:
    text = token.strip(DECORATION).casefold()
    if exact := [label for label, reply in replies.items() if reply.casefold() == text]:
        return exact
    if len(text) < 2 or text in _SENTENCE_OPENERS:
        return []
    return [label for label, reply in replies.items() if reply.startswith(text)]
