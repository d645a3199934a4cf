"""Class probabilities from the token at which a language model begins its label.

Tokenizers split words anywhere, as in "to|xic" and "h|ateful". So a token counts for the label that
it begins, however short it is, and labels that begin alike are replaced by letters.
"""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from string import ascii_uppercase
from typing import Any

from aggregator._errors import ConfigError, ReplyError
from aggregator._results import Failure, unread
from aggregator.protocols.grades import NO_VERDICT, NUMBER, numbers_in
from aggregator.protocols.prompting import CUT_OFF
from aggregator.protocols.reply_text import folded, is_decoration
from aggregator.protocols.written import written_label

_NO_LABEL = unread("the model wrote something other than a label; add options.examples")
Token = Mapping[str, Any]
# OpenAI writes -9999 for a token that it didn't rank.
_UNRANKED = -9000
# Capitalised, these tokens far more often start a sentence than a label such as "theatre".
SENTENCE_OPENERS = frozenset(
    {"an", "as", "he", "here", "in", "is", "it", "no", "not", "so", "the", "to", "we"}
)
# Tokenizers keep the start of these whole, so they need no first letter to themselves.
_WHOLE_WORDS = {"negative", "neutral"}
# How servers write a token that holds only some of a character's bytes.
_PART_OF_A_CHARACTER = re.compile(r"\\x[0-9a-f]{2}|\ufffd|\A\Z")
# "1" may yet become "10", unless something follows it. A minus sign is no decoration.
_PART_OF_A_NUMBER = re.compile(r"(?:[^\w-]|Ġ)*(-?\d[\d.]*|-)(\W*)")
_NEGLIGIBLE = 0.05
_MENTIONS_TRIED_AT_EACH_END = 10
_IN_BYTES = unread(
    "the model splits the labels' characters across tokens; set options.letters = true"
)


def first_token_replies(labels: Sequence[str], *, letters: bool | None) -> dict[str, str]:
    """Choose what the model should write for each label, so that one token tells them apart."""
    # In lower case a common word is usually one token, where its capitalised form is split.
    names = [label.casefold() for label in labels]
    if letters is None:
        initials = Counter(name[0] for name in names if name not in _WHOLE_WORDS)
        may_collide = max(initials.values(), default=1) > 1 and len(names) <= len(ascii_uppercase)
        letters = may_collide or not start_differently(names)
    if not letters:
        return dict(zip(labels, names, strict=True))
    if len(labels) > len(ascii_uppercase):
        raise ConfigError(
            "options: over 26 labels are too many to replace with letters, "
            "so one token can't tell them apart; set logprobs = false"
        )
    return dict(zip(labels, ascii_uppercase, strict=False))


def start_differently(names: Sequence[str]) -> bool:
    """Say whether their first three characters are plain, and tell them apart."""
    starts = sorted(name[:3] for name in names)
    return (
        all(re.fullmatch(r"[a-z]+|[0-9]", start) for start in starts)
        and not any(start in SENTENCE_OPENERS and start not in names for start in starts)
        and not any(later.startswith(start) for start, later in pairwise(starts))
    )


def read_tokens(
    tokens: Sequence[Token],
    answer: str,
    replies: Mapping[str, str],
    min_mass: float,
    *,
    was_cut: bool,
    instruction: str = "",
    is_ordinal: bool = False,
) -> dict[str, float] | Failure:
    """`answer` is what the model wrote after any thinking, which the tokens may include."""
    texts = [token.get("token", "") for token in tokens]
    whole, ends = "".join(texts), list(accumulate(map(len, texts)))
    start = max(whole.rfind(answer), 0) if answer else 0
    needs_bytes = not all(map(str.isascii, replies.values()))
    first = position = min(bisect_right(ends, start), len(tokens) - 1)
    while position + 1 < len(tokens) and texts[position] and is_decoration(texts[position]):
        position += 1
    written = _bare("".join(texts[position:]))
    begun = [label for label, reply in replies.items() if _begins(written, label, reply)]
    # A reply that is no more than the start of a label needs no reading, unless it is a number.
    numbers = numbers_in(list(replies))
    is_bare = any(_starts(answer, *pair) for pair in replies.items()) and not (
        numbers and written[:1].isdigit()
    )
    read = partial(_stated, replies=replies, instruction=instruction, is_ordinal=is_ordinal)
    opening = answer.partition("\n")[0]
    stated = None if is_bare else read(opening if was_cut and not numbers else answer)
    # A number with words after it may have begun a rubric or a list.
    is_whole = stated in begun and not (numbers and re.search(r"\d.*[^\W\d]", opening))
    if was_cut and not is_bare and not is_whole:
        return CUT_OFF
    # If the reply names no label, the labels' share of the first token decides if it is a vote.
    if isinstance(stated, Failure) and (stated is not _NO_LABEL or begun):
        return stated
    if isinstance(stated, str):
        # The label may follow a key or some reasoning, so read the probabilities at its place.
        text = opening if was_cut or _starts(opening, stated, replies[stated]) else answer
        found = _place_of(stated, text if answer in whole else whole, replies, read)
        if found is None and (numbers or stated not in begun):
            is_split = needs_bytes and any(map(_PART_OF_A_CHARACTER.search, filter(None, texts)))
            return _IN_BYTES if is_split else {label: float(label == stated) for label in replies}
        if found and (place := bisect_right(ends, start + found.start())) != position:
            first = position = place
        begun = [stated]
        if found and found[0] in numbers:
            last = bisect_right(ends, start + found.end() - 1)
            ranked = _along_a_number(
                tokens[position : last + 1], may_go_on=was_cut and found.end() == len(answer)
            )
            return _label_probabilities(ranked, replies, min_mass, "", begun)
    elif written and not begun and _owners(texts[position], replies):
        return unread("the model began a sentence, not a label; add options.examples")
    in_bytes = sum(p for x, p in _candidates(tokens[first]) if _PART_OF_A_CHARACTER.search(x))
    if needs_bytes and in_bytes > _NEGLIGIBLE:
        return _IN_BYTES
    ranked = _past_decoration(tokens[first : position + 1])
    chosen = _bare(texts[position]) if begun else ""
    return _label_probabilities(ranked, replies, min_mass, chosen, begun)


def _stated(
    answer: str, replies: Mapping[str, str], instruction: str, *, is_ordinal: bool
) -> str | Failure:
    """Return the label that a whole answer names, by its reply or by its own name."""
    names = {label: label for label in replies}
    names |= {
        reply: label for label, reply in replies.items() if reply.casefold() != label.casefold()
    }
    found = written_label(answer, list(names), instruction, is_ordinal=is_ordinal)
    if isinstance(found, Failure):
        return found
    return names.get(found, NO_VERDICT if NUMBER.fullmatch(found) else _NO_LABEL)


def _starts(answer: str, label: str, reply: str) -> bool:
    """A model that is asked for a letter may write "A = very good"."""
    said = re.findall(r"[^\W_]+", folded(answer))
    both = reply if reply.casefold() == label.casefold() else f"{reply} {label}"
    forms = (re.findall(r"[^\W_]+", folded(form)) for form in (label, both))
    return "?" not in answer and any(" ".join(form).startswith(" ".join(said)) for form in forms)


def _place_of(
    label: str, text: str, replies: Mapping[str, str], read: Callable[[str], str | Failure]
) -> re.Match[str] | None:
    """Find the mention that decides the answer: another label in its place would change it."""
    spellings = "|".join(map(re.escape, (replies[label], label)))
    mention = rf"(?<![^\W_])(?<!/)(?<!out of )(?<!\d to )(?<!\d-)(?:{spellings})(?![^\W_])"
    mentions, most = list(re.finditer(mention, text, re.IGNORECASE)), _MENTIONS_TRIED_AT_EACH_END
    other = next((each for each in replies if each != label), label)
    changed = {
        found: read(text[: found.start()] + other + text[found.end() :])
        for found in mentions[:most] + mentions[most:][-most:]
    }
    deciding = [found for found, outcome in changed.items() if outcome != label]
    return min(deciding, key=lambda found: changed[found] != other, default=None)


def _past_decoration(tokens: Sequence[Token]) -> list[tuple[str, float]]:
    """The model wrote decoration before the last token, but might have begun a label there."""
    ranked, chance = [], 1.0
    for token in tokens[:-1]:
        candidates = _candidates(token)
        ranked += [(text, chance * p) for text, p in candidates if not is_decoration(text)]
        chance *= sum(p for text, p in candidates if is_decoration(text))
    return ranked + [(text, chance * p) for text, p in _candidates(tokens[-1])]


def _along_a_number(tokens: Sequence[Token], *, may_go_on: bool) -> list[tuple[str, float]]:
    """Rank the number that was written, as "1|0" or "-|1", and each turn that wasn't taken."""
    ranked, chance, before = [], 1.0, ""
    for token in tokens:
        candidates, taken = _candidates(token), token["token"]
        ranked += [(before + text, chance * p) for text, p in candidates if text != taken]
        chance *= sum(p for text, p in candidates if text == taken)
        before += taken
    return [*ranked, (before if may_go_on else f"{before}\n", chance)] if chance else ranked


def _begins(written: str, label: str, reply: str) -> bool:
    """Tell "to|xic" from "to| be fair", and a label's letter from the "A" of "A fine film"."""
    if (
        len(reply) == 1
        and reply.isalpha()
        and re.match(rf"{reply}(?!['\u2019 ]?\w)", written, re.IGNORECASE)
    ):
        return True
    plain, name = folded(written), folded(label)
    is_word = len(name) > 1 or not name.isalpha()
    return bool(plain) and is_word and (plain.startswith(name) or name.startswith(plain))


def _label_probabilities(
    ranked: list[tuple[str, float]],
    replies: Mapping[str, str],
    min_mass: float,
    chosen: str,
    begun: list[str],
) -> dict[str, float] | Failure:
    """Add up each label's token variants, provided that the labels hold enough probability."""
    mass, shared = dict.fromkeys(replies, 0.0), []
    # Beside the letter that the model wrote, "I" or "C" is a stray, and no start of a label's name.
    wrote_letter = chosen.isupper() and chosen in replies.values()
    for token, probability in ranked:
        text, owners = _bare(token), _owners(token, replies)
        is_opener = text.istitle() and text.casefold() in {*SENTENCE_OPENERS, "a", "i"}
        is_stray = is_opener or (wrote_letter and len(text) == 1 and text in ascii_uppercase)
        is_reply = text.casefold() in (replies[owner].casefold() for owner in owners)
        if is_stray and not is_reply and (wrote_letter or not chosen[:1].isupper()):
            continue
        if len(owners) == 1:
            mass[owners[0]] += probability
        elif owners:
            shared.append((text, owners, probability))
    contested, has_own = 0.0, {label for label, probability in mass.items() if probability > 0}
    for text, owners, probability in shared:
        # Beside "sur", the token "s" is the start of "sadness" and not of "surprise".
        left = [owner for owner in owners if owner not in has_own]
        if len(left) == 1 and (text != chosen or left[0] in begun):
            mass[left[0]] += probability
        else:
            contested += probability

    second, best = sorted([0.0, *mass.values()])[-2:]
    if contested > best - second:
        return unread("the likeliest tokens fit several labels; set options.letters = true")
    if (held := sum(mass.values())) < min_mass:
        return unread(
            f"the labels hold only {held:.0%} of the model's probability; add options.examples, "
            "or set options.logprobs = false"
        )
    # A label that wasn't listed is unknown, not impossible: it is below the least one listed.
    if unlisted := [label for label, probability in mass.items() if probability == 0]:
        left_over = max(0.0, 1 - sum(p for _, p in ranked)) / len(unlisted)
        mass |= dict.fromkeys(unlisted, min(left_over, *(p for _, p in ranked)))
    total = sum(mass.values())
    return {label: probability / total for label, probability in mass.items()}


def _candidates(token: Token) -> list[tuple[str, float]]:
    ranked = [(c["token"], p) for c in token["top_logprobs"] if (p := _probability(c)) > 0]
    if sum(p for _, p in ranked) > 1.05:
        raise ReplyError(
            "the tokens' probabilities add up to over 1; is the server sending logits?"
        )
    return ranked


def _probability(candidate: Token) -> float:
    logprob = candidate["logprob"]
    if logprob is None:  # How llama.cpp writes minus infinity.
        return 0.0
    if type(logprob) not in (int, float) or not logprob < 1e-3:
        raise ReplyError("a logprob is not a number at or below zero")
    return math.exp(logprob) if logprob > _UNRANKED else 0.0


def _bare(text: str) -> str:
    return text.strip("".join(c for c in set(text) if is_decoration(c)))


def _owners(token: str, replies: Mapping[str, str]) -> list[str]:
    """Find the labels that a token may begin. A model told to write a letter may write the name."""
    if (found := _PART_OF_A_NUMBER.fullmatch(token)) and (numbers := numbers_in(list(replies))):
        number, has_ended = found[1].rstrip("."), bool(found[2])
        return [x for x in numbers if x == number or (x.startswith(found[1]) and not has_ended)]
    if not (text := _bare(token).casefold()):
        return []
    if exact := [label for label, reply in replies.items() if reply.casefold() == text]:
        return exact
    return [label for label in replies if label.casefold().startswith(text)]
