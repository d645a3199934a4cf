"""Find the number that a judge gives as its verdict.

A judge may grade parts too, as in "Fluency: 5", and a part can have any name. So a number counts
only if every word that leads up to it is one that we know to introduce a verdict.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from enum import IntEnum
from typing import Any

from aggregator._results import unread
from aggregator.protocols.reply_text import (
    FENCE,
    LONGEST_ANSWER,
    SECOND_THOUGHTS,
    THOUGHT_BEGINS,
    after_thinking,
    json_in,
)

NUMBER = re.compile(r"[-+]?\d{1,15}(?:\.\d{1,15})?")
NO_VERDICT = unread(
    "the reply gives no single overall grade from the scale; "
    "ask for that grade alone in the instruction, or add options.examples"
)
_FINAL = {"final", "overall", "total"}
_PLAIN = """score scored rating rate rated grade graded verdict result answer label class category
    classification decision judgment judgement evaluation assessment output prediction predicted
    star stars points level value digit number sentiment winner give giving assign award deserves
    gets receives earns a an the this that it its my i d s ll m is am be would will of as to here
    so thus therefore hence response summary essay text passage image follows
    puntuación calificación nota voto bewertung punktzahl оценка 评分 分数 得分 答案 評価 점수"""
_AFTER_FINAL = "quality impression scores ratings grades criteria"
_COMMENT = re.compile(
    r"reason|explan|feedback|justif|rationale|analysis|comment|conclusion|strength|weakness|note"
)
_NAMES_A_PART = re.compile(r"criteri|aspect|dimension|metric|category|^name$")
# Each form of markup, and the same thing as plain text.
_MARKUP = {
    # Quotations.
    r'(?m)^ *>.*|(?<=\w )["“][^"“”\n]{4,300}["”]': "…",
    # Markdown and LaTeX.
    r"(?m)^[ #*]*(?:[-•] |\d+[.)] (?=\D))|[*`#$\r]|\\text\w*": "",
    # What Prometheus and MT-Bench ask for.
    r"(?<!: )\[(?:result|score)\]:?": "\nfinal:",
    r"(?:\[\[|\\boxed\{+)([^\[\]{}]{1,20})(?:\]\]|\}+)": r" final: \1",
    # XML.
    r"<([\w-]{1,30})>\s*(?=[^<\s])": r"\n\1: ",
    r"<([\w-]{1,30})>": r"\n\1:\n",
    r"</[\w-]{1,30}>": "\n",
    # "Given its length," is a reason, but "For clarity," belongs to the grade that follows.
    r"(?<=[.\n])\s?(?:given|based on|considering|after) [^,.\n]{1,200},": " ",
    r"(?<=[.\n])(\s?(?:for|as for|regarding|in terms of|on) [^,.\n]{1,60}),": r"\1",
    # Grades with only a space between them.
    r"(: ?\d[\d./]*) (?=[a-z ]{1,30}:)": r"\1; ",
}
# JSON that is broken within a part, or a verdict that never gets its number.
_UNFINISHED = re.compile(
    r"""\{\s*["'][^{}]*(?:\{|$)|\[\[[\d.]*$"""
    r"|(?:final|overall) (?:score|rating|grade|verdict):[^\d\n]{0,80}$"
)
_CLAUSE_ENDS = re.compile(
    r"[.!?] |[;。]| and (?=i\b)|(?<=\d) ?\|(?= ?[a-z])"
    r"|, (?=so |therefore|[\w '\"]{1,30}[:=]|overall)"
)
_SCALE = re.compile(
    r"(?:\(|(?:on an? )?scale (?:of |from )?|on a )(?:\d+ ?(?:[-\u2013]|to) ?|out of )(\d+)"
    r"(?: scale|\))?"
)
_GRADE = re.compile(
    rf"({NUMBER.pattern})(?:[ -]?(?:stars?|points?|分))?"
    r"(?: ?\(?(?:/|out of|of) ?(\d+(?:\.\d+)?))?(?: stars| points)?( overall)?"
)
# As in "Answer 1", "LABEL_1", ".5" and "<4".
_LEADS_TO_NO_GRADE = re.compile(r"^ *(?:answer|response|summary) $|[a-z_.<>~]$")
# What may follow a grade: nothing, or a remark that neither hedges nor names a quality.
_ENDING = re.compile(
    r"[^\w?%+/-]*$|\)?(?: ?[(\[\u2014\u2013:=]| ?-|,| (?:because|since|as|due to)\b) ?+"
    r"(?!\d|\w+\) to |(?:or|to|but|maybe|perhaps|for|on|in|not)\b"
    r"|(?:\w+(?:ity|cy|ness|nce)|grammar|style)\W*$)"
)
_MOST_WORDS_IN_A_HEADING, _LONGEST_PATH = 4, 200
_FIRST_CODE = 987_654_000
_SHORT_NUMBER = re.compile(r"(?<![\w.])-?\d{1,8}(?:\.\d+)?(?![\w.)])")


class _Standing(IntEnum):
    PART = 0
    STATED = 1
    """As in "4" or "I give it a 4"."""
    KEYED = 2
    """As in "Score: 4"."""
    FINAL = 3


def _standing(key: str) -> _Standing:
    """Say what the words before a grade make of it."""
    words = set(re.findall(r"[^\W_]+|…", re.sub(r"(?<=final)|(?<=overall)", " ", key)))
    is_final, is_keyed = bool(words & _FINAL), bool(words and re.search("[:=|]", key))
    known = f"{_PLAIN} {_AFTER_FINAL}" if is_final else _PLAIN
    if words - _FINAL - set(known.split()):
        return _Standing.PART
    # "The final answer is 4" may be about the sum that is being judged.
    if is_final and (is_keyed or "answer" not in words):
        return _Standing.FINAL
    return _Standing.KEYED if is_keyed else _Standing.STATED


def numbers_in(labels: Sequence[str]) -> list[str]:
    """Return the labels that are numbers, if there are enough to make a scale."""
    numbers = [label for label in labels if NUMBER.fullmatch(label)]
    return numbers if len(numbers) > 1 else []


def graded_label(text: str, labels: Sequence[str]) -> str | None:
    """Return the label that is the verdict, or the verdict's number if no label has it."""
    numbers = numbers_in(labels)
    # Grades that are words are read as numbers that stand in for them.
    words = sorted(set(labels) - set(numbers), key=lambda label: (-len(label), label))
    codes = {str(code): word for code, word in enumerate(words, _FIRST_CODE)}
    text = unicodedata.normalize("NFKC", text)
    for code, word in codes.items():
        text = re.sub(mention_of(word), code, text)
    if not numbers:  # A score beside a word is no rival to it.
        text = _SHORT_NUMBER.sub("null", text)
    if (grade := written_grade(text, max(map(float, numbers), default=None))) is None:
        return None
    same = [number for number in numbers if Decimal(number) == Decimal(grade)]
    if same:
        return same[0] if len(same) == 1 else None
    return codes.get(grade, grade)


def mention_of(label: str) -> str:
    """Return a pattern for a label. A lone letter is not the "A" of "A fine answer"."""
    parts = re.split(r"[ _]", unicodedata.normalize("NFKC", label))
    name = "[ _-]".join(map(re.escape, parts))
    name = rf"{name}(?![ '][a-z])" if len(label) == 1 and label.isalpha() else f"(?i:{name})"
    return rf"(?<![^\W_]){name}(?![^\W_])"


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
    prose = f"\n{prose}"  # So that the first sentence begins as any other does.
    for markup, plain in _MARKUP.items():
        prose = re.sub(markup, plain, prose)
    if _UNFINISHED.search(prose.rstrip()):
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


def _said(heading: str, clause: str, top: float | None) -> tuple[_Standing, str | None] | None:
    """Return a clause's verdict, with None for a grade that is hedged or on another scale."""
    tops = _SCALE.findall(f"{heading} {clause}")
    heading, clause = _SCALE.sub("", heading), _SCALE.sub("", clause)
    if not (found := _GRADE.search(clause)):
        return None
    key = f"{found[3] or ''} {clause[: found.start()]}"
    rank = _standing(key)
    if rank is not _Standing.FINAL:
        rank = _standing(f"{heading} {key}")
    if not rank or _LEADS_TO_NO_GRADE.search(key):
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
            yield heading[:_LONGEST_PATH], clause
            name, colon, rest = _SCALE.sub("", clause).partition(":")
            is_short = 0 < len(name.split()) <= _MOST_WORDS_IN_A_HEADING
            is_alone = clause == line and not rest.strip() and not line.endswith((".", "!"))
            if _GRADE.search(rest) or _GRADE.match(name):
                heading = ""
            elif _COMMENT.search(name) and is_short:
                heading = "" if is_alone else heading
            elif is_alone and (is_short or colon):
                heading, is_title = clause, is_short
            elif is_short and colon and (not _standing(name) or _NAMES_A_PART.search(name)):
                heading, is_title = clause, False


def _json_clauses(path: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield each value after all its keys, and after any part or scale that is named beside it."""
    if len(path) > _LONGEST_PATH:
        return
    if isinstance(value, tuple):
        scale = ""
        for key, part in value:
            if _NAMES_A_PART.search(key) and isinstance(part, str) and not NUMBER.match(part):
                path += f" {part}"
            elif re.match("max|out.?of|scale", key) and (ends := re.findall(r"\d+", str(part))):
                scale = f"(out of {ends[-1]})"
        for key, part in value:
            yield from _json_clauses(f"{path} {scale} {key}:", part)
    elif isinstance(value, list):
        for part in value:
            yield from _json_clauses(f"{path} ", part)
    else:
        yield "", f"{path} {value}"
