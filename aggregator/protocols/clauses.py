"""Cut a judge's reply into plain clauses, each with the heading that it stands under."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from aggregator.protocols.reply_text import (
    FENCE,
    LONGEST_ANSWER,
    THOUGHT_BEGINS,
    after_thinking,
    json_in,
)

# Each form of markup, and the same thing as plain text.
_MARKUP = {
    # Quotations.
    r'(?m)^ *>.*|(?<=\w )["“][^"“”\n]{4,300}["”]': "…",
    # Markdown and LaTeX.
    r"(?m)^(?:#+ |\*\*(?=[^*\n]+\*\* *$))(?:\d+[.)] )?([^\d:\n]+)$": r"\1:",
    r"(?m)^[ #*]*(?:[-•] |\d+[.)] +(?=\S))|[*`#$\r]|\\text\w*|\\boxed|\[\[|\]\]": "",
    # What Prometheus asks for.
    r"(?<!: )\[(?:result|score)\]:?": "\nfinal:",
    # XML.
    r"<([\w-]{1,30})>\s*(?=[^<\s])": r"\n\1: ",
    r"<([\w-]{1,30})>": r"\n\1:\n",
    r"</[\w-]{1,30}>": "\n",
    # "Given its length," is a reason, but "For clarity," belongs to the grade that follows.
    r"(?<=[.\n])\s?(?:given|based on|considering|after) [^,.\n]{1,200},": " ",
    r"(?<=[.\n])(\s?(?:for|as for|regarding|in terms of|on) [^,.\n]{1,60}),": r"\1",
    # A sum, a scale whose ends are explained, and grades with only a space between them.
    r"(?<=: )[\d(][\d ()+/.-]{1,60}= ?(?=\d)": "",
    r"\((\d+) ?=[^()]{1,60}?(\d+) ?=[^()]{1,30}\)": r"(\1-\2)",
    r"(: ?\d[\d./]*) (?=[a-z ]{1,30}:)": r"\1; ",
}
# JSON that is broken within a part, or a bracket that never closes.
_UNFINISHED = re.compile(r"""\{\s*["'][^{}]*(?:\{|$)|\[\[[\d.]*$""")
_CLAUSE_ENDS = re.compile(
    r"[.!?] |[;。]| and (?=i\b)|(?<=\d) ?\|(?= ?[a-z])"
    r"|, (?=so |therefore|[\w '\"]{1,30}[:=]|overall)"
)
COMMENT = re.compile(
    r"reason|explan|feedback|justif|rationale|analysis|comment|conclusion|strength|weakness|note"
    r"|remark|suggest|improve|issue|evidence|^here"
)
_NAMES_A_PART = re.compile(r"criteri|aspect|dimension|metric|category|^name$")
_MOST_WORDS_IN_A_KEY, _LONGEST_PATH = 4, 200


def clauses_in(text: str) -> list[tuple[str, str]]:
    """Return each clause after its heading, in lower case. A reply that is cut off has none."""
    answer = after_thinking(text)
    if THOUGHT_BEGINS.search(answer) or len(answer) > LONGEST_ANSWER:
        return []
    if (opening := THOUGHT_BEGINS.search(text)) and not text.lstrip().startswith(answer):
        answer = text[: opening.start()][-LONGEST_ANSWER:] + answer  # It may name a part.
    answer = unicodedata.normalize("NFKC", answer).casefold().replace("\u2212", "-")
    parsed, prose = json_in(FENCE.sub("", answer).strip())
    if _UNFINISHED.search(prose):
        return []
    prose = f"\n{prose}"  # So that the first sentence begins as any other does.
    for markup, plain in _MARKUP.items():
        prose = re.sub(markup, plain, prose)
    return [*_json_clauses("", parsed), *_prose_clauses(prose)]


def _prose_clauses(prose: str) -> Iterator[tuple[str, str]]:
    """A title lasts until a grade is given under it, and a key only until a blank line."""
    heading, is_title = "", False
    for line in map(str.strip, prose.splitlines()):
        if not line and not is_title:
            heading = ""
        for clause in filter(None, _CLAUSE_ENDS.split(line)):
            name, colon, rest = clause.partition(":")
            is_short = len(name.split()) <= _MOST_WORDS_IN_A_KEY
            is_alone = clause == line and not rest.strip() and not re.search(r"[.!]$| is ", line)
            if re.match(r"\W*\d", rest) or re.match(r"\W*\d", name):
                yield heading, clause
                heading = ""
                continue
            above = heading
            if COMMENT.search(name) and (is_short or is_alone):
                heading = "" if is_alone else heading
            elif is_alone and (is_short or colon):
                heading, is_title = name[:_LONGEST_PATH], True
            elif is_short and colon and (_NAMES_A_PART.search(name) or not is_title or not heading):
                heading = clause[:_LONGEST_PATH] if _NAMES_A_PART.search(name) else name
                is_title = False
            yield above if re.search(r"\d", clause) else heading, clause


def _json_clauses(path: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield each value after all its keys, and after any part or scale that is named beside it."""
    if len(path) > _LONGEST_PATH:
        return
    if isinstance(value, tuple):
        scale = ""
        for key, part in value:
            if _NAMES_A_PART.search(key) and isinstance(part, str) and not re.search(r"\d", part):
                path += f" {part}"
            elif re.match("max|out.?of|scale", key) and (ends := re.findall(r"\d+", str(part))):
                scale = f"(out of {ends[-1]})"
        for key, part in value:
            if not (isinstance(part, str) and COMMENT.search(key)):
                yield from _json_clauses(f"{path} {scale} {key}", part)
    elif isinstance(value, list):
        for part in value:
            yield from _json_clauses(f"{path} ", part)
    else:
        yield "", f"{path}: {value}"
