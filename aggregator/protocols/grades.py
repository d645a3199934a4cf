"""Find the number that a judge gives as its verdict.

A judge may grade parts too, as in "Fluency: 5", and a part can have any name. So a number counts
only if every word that leads up to it is one that we know to introduce a verdict.
"""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from enum import IntEnum
from typing import Any

from aggregator.protocols.reply_text import (
    FENCE,
    LONGEST_ANSWER,
    SECOND_THOUGHTS,
    THOUGHT_BEGINS,
    after_thinking,
    json_in,
)

NUMBER = re.compile(r"[-+]?\d{1,15}(?:\.\d{1,15})?")
_FINAL = {"final", "overall", "total"}
_PLAIN = """score scored rating rate rated grade graded verdict result answer label class category
    classification decision judgment judgement evaluation assessment output prediction predicted
    star stars points level value digit number sentiment boxed give giving assign award deserves
    gets receives earns a an the this that it its my i d s ll m is am be would will of as to here
    so thus therefore hence response summary essay text passage image 评分 分数 得分 答案"""
_AFTER_FINAL = "quality impression scores ratings grades criteria"
_COMMENT = re.compile(
    r"reason|explan|feedback|justif|rationale|analysis|comment|conclusion|strength|weakness|note"
)
_NAMES_A_PART = re.compile(r"\W*(?:criteri(?:on|a)|aspect|dimension|metric|name)\W*")
# Each form of markup, and the same thing as plain text.
_MARKUP = {
    r'(?m)^ *>.*|(?<=\w )["“][^"“”\n]{1,300}["”](?<!\d.)|(?<=\w )["“][^"“”\n]{4,300}["”]': "…",
    r"(?m)^[ #*]*(?:[-•] |\d+[.)] (?=\D))|[*`#$\r]|\\text\w*": "",
    r"\[(?:result|score)\]:?": "\nfinal:",
    r"(?:\[\[|\\boxed\{+)([^\[\]{}]{1,20})(?:\]\]|\}+)": r" final: \1",
    r"<([\w-]{1,30})>\s*(?=[^<\s])": r"\n\1: ",
    r"<([\w-]{1,30})>": r"\n\1:\n",
    r"</[\w-]{1,30}>": "\n",
    r"(?<=[.\n])\s?(?:given|based on|considering) [^,.\n]{1,200},": " ",
    r"(: ?\d[\d./]*) (?=[a-z ]{1,30}:)": r"\1; ",
}
_CLAUSE_ENDS = re.compile(
    r"[.!?] |[;。]|(?<=\d) ?\|(?= ?[a-z])|, (?=so |therefore|[\w '\"]{1,30}[:=]|overall)"
)
_SCALE = re.compile(
    r"(?:\(|(?:on an? )?scale (?:of |from )?|on a )(?:\d+ ?(?:[-\u2013]|to) ?|out of )(\d+)"
    r"(?: scale|\))?"
)
_GRADE = re.compile(
    rf"({NUMBER.pattern})(?:[ -]?(?:stars?|points?|分))?"
    r"(?: ?\(?(?:/|out of|of) ?(\d+(?:\.\d+)?))?(?: stars| points)?( overall)?"
)
# What may follow a grade: nothing, or a remark that neither hedges nor names a quality.
_ENDING = re.compile(
    r"[\s\])}'\".!|,]*$|\)?(?: ?[(\u2014\u2013:=]| ?-|,| (?:because|since|as|due to)\b) ?+"
    r"(?!\d|(?:or|to|but|maybe|perhaps|for|on|in|not)\b|(?:\w+(?:ity|cy|ness|nce)|grammar|style)\W*$)"
)
_MOST_WORDS_IN_A_HEADING, _LONGEST_PATH = 4, 200


class Standing(IntEnum):
    PART = 0
    STATED = 1
    """As in "4" or "I give it a 4"."""
    KEYED = 2
    """As in "Score: 4"."""
    FINAL = 3


def standing(key: str) -> Standing:
    """Say what the words before a grade make of it."""
    words = set(re.findall(r"[^\W_]+|…", re.sub(r"(?<=final)|(?<=overall)", " ", key)))
    is_final, is_keyed = bool(words & _FINAL), bool(words and re.search("[:=|]", key))
    known = f"{_PLAIN} {_AFTER_FINAL}" if is_final else _PLAIN
    if words - _FINAL - set(known.split()):
        return Standing.PART
    # "The final answer is 4" may be about the sum that is being judged.
    if is_final and (is_keyed or "answer" not in words):
        return Standing.FINAL
    return Standing.KEYED if is_keyed else Standing.STATED


def written_grade(text: str, top: float | None = None) -> str | None:
    """Return the verdict's number, or None if there is no single clear one.

    `top` is the highest grade, if it is known.

    >>> written_grade("Fluency: 5, Overall: 3.0"), written_grade("4/10", top=5)
    ('3', None)
    """
    answer = after_thinking(text)
    if THOUGHT_BEGINS.search(answer) or len(answer) > LONGEST_ANSWER:
        return None
    if (opening := THOUGHT_BEGINS.search(text)) and not text.lstrip().startswith(answer):
        answer = text[: opening.start()][-LONGEST_ANSWER:] + answer  # It may name a part.
    answer = unicodedata.normalize("NFKC", answer).casefold().replace("\u2212", "-")
    parsed, prose = json_in(FENCE.sub("", answer).strip())
    prose = f"\n{prose}"
    for markup, plain in _MARKUP.items():
        prose = re.sub(markup, plain, prose)
    if re.search(r"\[\[|\{[^{}]*(?:\{|$)", prose):  # It was cut off, or we can't tell its parts.
        return None
    clauses = [*_json_clauses("", parsed), *_prose_clauses(prose)]
    said = [each for heading, clause in clauses if (each := _said(heading, clause, top))]
    ranks = [rank for rank, _ in said]
    # A firmer verdict replaces those before it, but nothing after it may disagree.
    grades = {grade for _, grade in said[ranks.index(max(ranks)) :]} if said else set()
    *earlier, last = SECOND_THOUGHTS.split(answer)
    second_thoughts = set(re.findall(r"-?\b(?:10|\d)\b", last)) if earlier else set()
    if len(grades) != 1 or (second_thoughts and not second_thoughts & grades):
        return None
    return grades.pop()


def _said(heading: str, clause: str, top: float | None) -> tuple[Standing, str | None] | None:
    """Return a clause's verdict, with None for a grade that is hedged or on another scale."""
    tops = _SCALE.findall(f"{heading} {clause}")
    heading, clause = _SCALE.sub("", heading), _SCALE.sub("", clause)
    if not (found := _GRADE.search(clause)):
        return None
    key = clause[: found.start()] + (found[3] or "")
    rank = standing(key)
    if rank is not Standing.FINAL:
        rank = standing(f"{heading} {key}")
    if (
        not rank
        or key.strip() in ("answer", "response", "summary")
        or key.endswith((".", "<", ">"))
    ):
        return None
    if not _ENDING.match(clause, found.end()):
        return (rank, None) if key.rstrip().endswith(":") else None
    if top is not None and any(float(each) != top for each in (*tops, found[2]) if each):
        return rank, None
    return rank, f"{Decimal(found[1]).normalize() + 0:f}"


def _prose_clauses(prose: str) -> Iterator[tuple[str, str]]:
    """Yield each clause with its heading, which lasts until a grade is given under it."""
    heading, is_title = "", False
    for line in map(str.strip, prose.splitlines()):
        if not line and not is_title:
            heading = ""
        for clause in _CLAUSE_ENDS.split(line):
            yield heading, clause
            name, colon, rest = _SCALE.sub("", clause).partition(":")
            is_short = 0 < len(name.split()) <= _MOST_WORDS_IN_A_HEADING
            is_alone = clause == line and not rest.strip() and not line.endswith((".", "!"))
            if _GRADE.search(rest) or _GRADE.match(name):
                heading = ""
            elif _COMMENT.search(name) and is_short:
                heading = "" if is_alone else heading
            elif is_short and (is_alone or (colon and not standing(name))):
                heading, is_title = clause if is_alone else name, is_alone
            elif colon and is_alone:
                heading, is_title = (clause if re.search(r"\bfor\b", name) else ""), False


def _json_clauses(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if len(path) > _LONGEST_PATH:
        return
    if isinstance(value, tuple):
        path += "".join(
            f" {part}"
            for key, part in value
            if _NAMES_A_PART.fullmatch(key) and isinstance(part, str)
        )
        scale = "".join(f"(out of {part})" for key, part in value if re.match("max|out.?of", key))
        for key, part in value:
            yield from _json_clauses(f"{path} {scale} {key}:", part)
    elif isinstance(value, list):
        for part in value:
            yield from _json_clauses(f"{path} ", part)
    else:
        yield "", f"{path} {value}"
