"""Set aside what is no part of a written answer: thinking, decoration and quoted JSON."""

import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

_THOUGHT = r"(?:think|thinking|thought|reasoning|analysis)"
THOUGHT_BEGINS = re.compile(rf"[<\[◁]{_THOUGHT}[>\]▷]", re.IGNORECASE)
_THOUGHT_ENDS = re.compile(rf"[<\[◁]/{_THOUGHT}[>\]▷]", re.IGNORECASE)
FENCE = re.compile(r"^ *(?:```+|~~~+)(?:\w+(?=\r?\n\s*[^`\s]))? *\r?$", re.MULTILINE)
SECOND_THOUGHTS = re.compile(
    r"\b(?:wait|actually|correction|on reflection|rather(?! than)|should be)\b"
)
DENIAL = re.compile(
    r"\b(not?|non|never|neither|nor|cannot|unless|if|except|maybe|perhaps|unlikely|least|wrong"
    r"|incorrect|rejected|excluded|ruled|opposite|other|alternative|second|example|runner"
    r"|nicht|kein\w*|pas|não|niet|nie|не|değil)\b|n['\u2019]t\b|[不非没否]|ない|아[니닌]"
)
LONGEST_ANSWER = 20_000


def after_thinking(text: str) -> str:
    """Some models give their answer first, and a block of reasoning after it."""
    *thoughts, answer = _THOUGHT_ENDS.split(text)
    if thoughts and not answer.strip() and (opening := THOUGHT_BEGINS.search(text)):
        answer = text[: opening.start()]
    return answer.strip()


def is_decoration(text: str) -> bool:
    """Punctuation in any script, spaces, markdown, emoji, and tokenizers' marks for a space."""
    return all(
        c in "`>|<=^▁Ġ\ufe0f"
        or c.isspace()
        or unicodedata.category(c) in ("Cf", "So")
        or unicodedata.category(c)[0] == "P"
        for c in text
    )


def folded(text: str) -> str:
    """Drop what doesn't change a word: case, Unicode form, escapes, and hyphens or spaces."""
    plain = (
        unicodedata.normalize("NFKC", text)
        .casefold()
        .replace("i\u0307", "i")
        .replace("\u0131", "i")
    )
    plain = re.sub(r"\\(?=[\W_])", "", plain).replace("\u2019", "'").replace("\u2212", "-")
    return re.sub(r"(?<=[^\W_])[\s_\-\u2010\u2011]+(?=[^\W_])", " ", plain).strip()


def json_in(answer: str) -> tuple[Any, str]:
    """Return the JSON object or list that is given as an answer, and the text around it.

    An object comes as a tuple of pairs, so that a key that is given twice can be noticed.
    """
    for opening, closing in ("{}", "[]"):
        with suppress(ValueError, RecursionError):
            start, end = answer.index(opening), answer.rindex(closing) + 1
            if opening == "{" or start == 0:
                parsed = json.loads(answer[start:end], object_pairs_hook=tuple)
                # In the middle of a sentence, it is something that the model quotes.
                return parsed if ends_its_line(answer, end) else (), answer[:start] + answer[end:]
    return (), answer


def ends_its_line(text: str, position: int) -> bool:
    rest = text[position:].partition("\n")[0].strip()
    return rest.startswith("<") or is_decoration(rest.replace("$", ""))
