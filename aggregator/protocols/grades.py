"""Find the grade that a judge gives as its verdict.

Every grade that the reply states is gathered, and the one in the firmest form decides. If another
in that form differs from it, or one that comes after it, there is no verdict.
"""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from enum import IntEnum
from typing import NamedTuple

from aggregator._results import unread
from aggregator.protocols.clauses import COMMENT, clauses_in
from aggregator.protocols.reply_text import DENIAL, SECOND_THOUGHTS, after_thinking

NUMBER = re.compile(r"[-+]?\d{1,15}(?:\.\d{1,15})?")
NO_VERDICT = unread(
    "the reply gives no single overall grade from the scale; "
    "ask for that grade alone in the instruction, or add options.examples"
)
_FINAL = re.compile(r"final|overall|average|revised|total(?=.(?:score|rating))")
_GRADING = """score scores scored rating rate rated grade graded verdict result label class category
    classification decision judgment judgement classify give giving assign award deserves gets
    receives earns puntuación calificación nota voto bewertung punktzahl оценка
    评分 分数 得分 評価 점수"""
# Words that give a grade no name of its own.
_PLAIN = """answer evaluation assessment output prediction predicted star stars points level value
    digit number sentiment winner response summary essay text passage image quality
    impression an the this that it its my ll is am be would will of as to here so thus therefore
    hence follows for your 答案是"""
_GRADING_WORDS, _PLAIN_WORDS = frozenset(_GRADING.split()), frozenset(_PLAIN.split())
_QUALITY = r"\b(?:\w{2,}(?:ity|cy|ness|herence|vance)|grammar|style)\b"
_NO_GRADE = re.compile(r"confiden|certain|probab|\bmax|count\b|error|scale")
_ASKS_FOR = re.compile(
    r"\b(?:(?:rate|grade|score|judge|assess|evaluate|classify)(?:[\w ]{0,30} for)?|(?=overall))"
    r"((?: ?\b(?!(?:of|on|in|from|to|with|as|by|for|using)\b)[\w']+){1,4})"
)
# The parts that an instruction names, as in "depth, tone and style", or in bullets.
_LIST = re.compile(
    r"(?m)\b(?:\w+, ){0,9}\w+,? (?:and|or|&) "
    r"(?!then|reply|respond|answer|give|return|output|explain|provide|write|say|assign|rate)\w+"
    r"|\b\w+(?:, \w+){2,}(?=[.,:)]|$)"
    r"|(?:^ *(?:[-*•]|\d[.)]) \W*\w+(?: \w+)?\W*?(?:[:(-].*)?(?:\n|$)){2,}"
)
_NAMING = re.compile(rf".*{_QUALITY}.*|\W*the \w+ (?:score|rating|grade) is\W*")
_NO_FINAL = re.compile(r"\W*(?:final|overall)(?: score| rating| grade| verdict| answer)?: *\S+")
_SCALE = re.compile(
    r"(?:\(|(?:on an? )?scale (?:of |from )?|on a |(?<=[a-z] )(?=[^:]{3,11}:))"
    r"(?:\d+ ?(?:[-\u2013]|to) ?|out of )(\d+)(?: scale|\))?"
)
_GRADE = re.compile(
    rf"({NUMBER.pattern})(?:[ -]?(?:stars?|points?|分))?"
    r"(?: ?\(?(?:/|out of|of) ?(\d+(?:\.\d+)?))?(?: stars| points)?( overall)?"
)
_KEY_ENDS = re.compile(r"(?:(?<!\d):|: )(?=\W{0,9}\d)")
# As in "Answer 1", "LABEL_1", ".5" and "<4".
_LEADS_TO_NO_GRADE = re.compile(r"^ *(?:answer|response|summary) $|[a-z_.<>~]$")
# What may follow a grade: nothing, or a remark that neither hedges nor narrows it.
_ENDING = re.compile(
    r"[^\w?%+/-]*$|\)?(?: ?[(\[\u2014\u2013:=]| ?-|,| (?:because|since|as|due to)\b) ?+"
    r"(?!\d|\w+\) to |(?:or|to|but|maybe|perhaps|for|on|in|not|\w+ only)\b|which is wrong"
    rf"|.*= ?\d|{_QUALITY}\W*$)"
)
_MOST_WORDS_IN_A_NAME = 4
_FIRST_CODE = 987_654_000
_SHORT_NUMBER = re.compile(r"(?<![\w.])-?\d{1,8}(?:\.\d+)?(?![\w.)])")


class _Form(IntEnum):
    MENTIONED = 0
    """As in "It falls short of a 5". It never votes, but it can cast doubt."""
    LOOSE = 1
    """As in "The answer is 4", which may be about the sum that is being judged."""
    NAMED = 2
    """As in "Fluency: 4"."""
    STATED = 3
    """As in "I give it a 4"."""
    KEYED = 4
    """As in "Score: 4"."""
    FINAL = 5
    """As in "Overall: 4", or under the name that the instruction asks for."""


class _Grade(NamedTuple):
    form: _Form
    number: str | None
    """None if it is hedged, or on another scale."""
    name: set[str]
    place: int


def numbers_in(labels: Sequence[str]) -> list[str]:
    """Return the labels that are numbers, if there are enough to make a scale."""
    numbers = [label for label in labels if NUMBER.fullmatch(label)]
    return numbers if len(numbers) > 1 else []


def mention_of(label: str) -> str:
    """Return a pattern for a label. A lone letter is not the "A" of "A fine answer"."""
    parts = re.split(r"[ _]", unicodedata.normalize("NFKC", label))
    name = "[ _-]".join(map(re.escape, parts))
    name = rf"{name}(?![ '][a-z])" if len(label) == 1 and label.isalpha() else f"(?i:{name})"
    return rf"(?<![^\W_]){name}(?![^\W_])"


def graded_label(text: str, labels: Sequence[str], instruction: str = "") -> str | None:
    """Return the label that is the verdict, or the verdict's number if no label has it."""
    numbers = numbers_in(labels)
    text, codes = _with_codes(text, labels)
    if (grade := written_grade(text, max(map(float, numbers), default=None), instruction)) is None:
        return None
    same = [number for number in numbers if Decimal(number) == Decimal(grade)]
    if same:
        return same[0] if len(same) == 1 else None
    return codes.get(grade, grade)


def grades_a_part(text: str, labels: Sequence[str], instruction: str) -> bool:
    reply = _Reply(_with_codes(text, labels)[0], None, instruction)
    named = [grade for grade in reply.grades if grade.form is _Form.NAMED]
    return bool(named) and reply.is_part(named[0])


def _with_codes(text: str, labels: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Grades that are words are read as numbers that stand in for them."""
    numbers = numbers_in(labels)
    words = sorted(set(labels) - set(numbers), key=lambda label: (-len(label), label))
    codes = {str(code): word for code, word in enumerate(words, _FIRST_CODE)}
    text = unicodedata.normalize("NFKC", text)
    for code, word in codes.items():
        text = re.sub(mention_of(word), code, text)
    # A score beside a word is no rival to it.
    return text if numbers else _SHORT_NUMBER.sub("null", text), codes


def written_grade(text: str, top: float | None = None, instruction: str = "") -> str | None:
    """Return the verdict's number, or None if there is no single clear one.

    `top` is the highest grade, if it is known.

    >>> written_grade("Fluency: 5, Overall: 3.0"), written_grade("4/10", top=5)
    ('3', None)
    """
    reply = _Reply(text, top, instruction)
    verdict = max(reply.grades, key=lambda grade: grade.form, default=None)
    if verdict is None or verdict.form is _Form.MENTIONED or reply.is_part(verdict):
        return None
    # Amid a reply, "Rating: 5" may be quoted from the item, with the verdict still to come.
    is_firm = verdict.form is _Form.KEYED and (verdict.place == 0 or top is None)
    if is_firm or verdict.form is _Form.FINAL:
        weakest_rival = _Form.STATED  # The parts may follow.
    else:
        weakest_rival = _Form.NAMED if verdict.form is _Form.KEYED else _Form.MENTIONED
    later = [x for x in reply.grades if x.place > verdict.place and x.form >= weakest_rival]
    *earlier, last = SECOND_THOUGHTS.split(after_thinking(text).casefold())
    second_thoughts = set(re.findall(r"-?\b(?:10|\d)\b", last)) if earlier else set()
    if second_thoughts and verdict.number not in second_thoughts:
        return None
    return verdict.number if all(x.number == verdict.number for x in later) else None


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{2,}|\d+|…", text))


def _name(text: str) -> set[str]:
    """Return the words that say which quality is graded. "This review" is only what is judged."""
    text = re.sub(r"\bthis \w+", " ", _SCALE.sub("", text))
    return _words(_FINAL.sub(" ", text)) - _GRADING_WORDS - _PLAIN_WORDS


class _Reply:
    def __init__(self, text: str, top: float | None, instruction: str) -> None:
        self._clauses, self._top = clauses_in(text), top
        self._instruction = instruction.casefold()
        names = map(_name, _ASKS_FOR.findall(_LIST.sub("…", self._instruction)))
        self._asked = next(filter(None, names), set[str]())
        """The quality that is to be graded, as in "Rate the coherence of this summary"."""
        self.grades = [x for place in range(len(self._clauses)) if (x := self._grade_at(place))]

    def is_part(self, grade: _Grade) -> bool:
        """A grade under a name of its own is a part's if anything suggests other parts."""
        if grade.form is not _Form.NAMED:
            return False
        if any(x.form is _Form.NAMED and x.name != grade.name for x in self.grades):
            return True
        heading, clause = self._clauses[grade.place]
        is_under_heading = not grade.name & _words(clause)
        others = [n for n in range(len(self._clauses)) if self._begins_a_part(n, grade)]
        # Where the parts have only comments, a grade after the last of them is for the whole.
        if is_under_heading and others and others[-1] < grade.place:
            return False
        if grade.name & _words(" ".join(_LIST.findall(self._instruction))):
            return True
        if "overall" in self._instruction and (
            not is_under_heading or re.search(_QUALITY, heading)
        ):
            return True
        are_qualities = all(re.search(_QUALITY, " ".join(x)) for x in (self._asked, grade.name))
        is_asked_for = any(word[:5] in self._instruction for word in grade.name)
        return (bool(others) or are_qualities) and not is_asked_for

    def _begins_a_part(self, place: int, beside: _Grade) -> bool:
        heading, is_later = self._clauses[place][0], place > beside.place
        if not _name(heading) - beside.name:
            return is_later and "overall" in heading
        # A class that is a word often comes with other fields, such as "Topic: billing".
        return bool(re.search(_QUALITY, heading) or (is_later and self._top))

    def _grade_at(self, place: int) -> _Grade | None:
        heading, whole = self._clauses[place]
        clause = _SCALE.sub("", whole)
        colon = _KEY_ENDS.search(clause)
        if not (found := _GRADE.search(clause, colon.end() if colon else 0)):
            return _Grade(_Form.FINAL, None, set(), place) if _NO_FINAL.fullmatch(clause) else None
        key = f"{found[3] or ''} {clause[: found.start()]}"
        is_clear = _ENDING.match(clause, found.end())
        is_hedged = colon and not COMMENT.search(key)
        if _LEADS_TO_NO_GRADE.search(key) or not (is_clear or is_hedged):
            return None
        if found[2] and len(key.split()) == 1:  # As in "Depth 4/5".
            key += ":"
        if not (_name(key) or _FINAL.search(key)):
            key = f"{heading} {key}" if _words(key) or not heading else f"{heading}:"
        if _NO_GRADE.search(key) and not _name(key) <= self._asked:
            return None
        tops = {float(x) for x in (*_SCALE.findall(f"{heading} {whole}"), found[2]) if x}
        is_usable = is_clear and (self._top is None or tops <= {self._top})
        number = f"{Decimal(found[1]).normalize() + 0:f}" if is_usable else None
        return _Grade(self._form(key, clause[found.end() :]), number, _name(key), place)

    def _form(self, key: str, remark: str) -> _Form:
        name, words = _name(key), _words(key)
        is_keyed = re.search(r"[:=|-]\W{0,9}$", key) or not (words or remark)
        # Among numbers, an "answer" may be the one that is being judged.
        is_graded = words & _GRADING_WORDS or ("answer" in words and is_keyed and not self._top)
        is_rubric = remark.lstrip().startswith((":", "="))  # As in "Score 5: perfect".
        if not is_keyed and (is_rubric or ("answer" in words and not is_graded)):
            return _Form.MENTIONED if name else _Form.LOOSE
        if (name and name == self._asked) or (not name and _FINAL.search(key)):
            return _Form.FINAL
        if name:
            is_name = len(name) <= _MOST_WORDS_IN_A_NAME and not DENIAL.search(key)
            is_named = is_name and (is_keyed or _NAMING.fullmatch(key))
            return _Form.NAMED if is_named else _Form.MENTIONED
        if is_graded or not words:
            return _Form.KEYED if is_keyed else _Form.STATED
        if "answer" in words:
            return _Form.STATED
        return _Form.NAMED if is_keyed else _Form.LOOSE
