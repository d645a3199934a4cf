"""Find the one label that a language model's text names.

Searching the prose would find "positive" in "not positive". So a label counts only where it stands
as an answer: alone on a line, after a key, in JSON or a tag, or in one of a few plain sentences.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from aggregator._results import Failure, unread
from aggregator.protocols.grades import (
    NO_VERDICT,
    graded_label,
    grades_a_part,
    mention_of,
    numbers_in,
)
from aggregator.protocols.reply_text import (
    DENIAL,
    FENCE,
    LONGEST_ANSWER,
    SECOND_THOUGHTS,
    THOUGHT_BEGINS,
    after_thinking,
    ends_its_line,
    folded,
    is_decoration,
    json_in,
)

_TAG = re.compile(r"<([\w-]{1,30})>([^<>]{1,200})</\1>|\\(boxed)\{(?:\\text\w*\{)?([^{}]{1,200})\}")
_VERDICT = re.compile(r"""(?<!["'])(?<!not )\[\[([^\[\]]{1,40})\]\]|\[RESULT\]:? *(.{1,40})""")
_OVERALL = re.compile(r"\boverall(?: score| rating| grade| quality)?\W{0,3}:", re.IGNORECASE)
_ANSWER_KEY = re.compile(r"answer|label|class|categor|verdict|rating|decision|result|boxed")
_STATEMENT = re.compile(
    r"(?:(?:so|thus|therefore|hence|overall) |[\w' ]{1,40}, )?"
    r"(?:(?:the|this|my|its)(?: [\w']+){1,4} (?:is|was|would be)(?: classified as)?:? "
    r"|(?:(?:it|this) is|it's|i(?: would|'d)? (?:classify|label|rate) [\w ]{1,30} as):? "
    r"|(?:答案|分类|标签|结果)[是为])(.+)"
)
_SENTENCE_ENDS = re.compile(r"(?<=\D)[.!] |。")
_REMARK_BEGINS = re.compile(r"(?<=\D)(?: [-\u2013] | ?\u2014| \(|, | because )")
_UNDOES_IT = re.compile(
    r"\W*(?:(?:or|but|though|although|yet|however)\b|(?:not?|none|false|0)\W*$)"
)
_FLAG = re.compile(r"flag|violat|detect|present|appl")
_UNTICKED, _BULLET = re.compile(r"\[ \]|☐"), re.compile(r"^\W*\[x\]|^\s*\d[.)] +(?=\D)")
NO_ANSWER = unread("the model never came to an answer; add options.examples")
_LONGEST_KEY, _MOST_WORDS_IN_A_LABEL = 40, 3


def written_label(
    text: str, labels: Sequence[str], instruction: str = "", *, is_ordinal: bool = False
) -> str | Failure:
    """An answer that is no label is returned as it is, since `label_map` may know it."""
    answer = after_thinking(text)
    if answer in labels:
        return answer
    if THOUGHT_BEGINS.match(answer) or len(answer) > LONGEST_ANSWER:
        return NO_ANSWER
    finder = _LabelFinder(labels)
    answer = FENCE.sub("", answer).strip()
    numbers = numbers_in(labels)
    has_parts = is_ordinal and not numbers and grades_a_part(text, labels, instruction)
    if numbers or has_parts or _grades_parts(answer, labels):
        words = _LabelFinder([label for label in labels if label not in numbers])
        if label := words.label(answer) or graded_label(text, labels, instruction):
            return label
        is_short = len(answer.split()) <= _MOST_WORDS_IN_A_LABEL
        if not is_short or finder.mentioned(answer) or (numbers and re.search(r"\d", answer)):
            return NO_VERDICT
    stated = list(finder.statements(answer))
    # An explicit "Answer: x" outranks the rest, even where x is no label.
    explicit = [
        value
        for key, value in stated
        if _ANSWER_KEY.search(key)
        and (finder.label(value) or len(value.split()) <= _MOST_WORDS_IN_A_LABEL)
    ]
    found = {finder.label(value) for value in explicit or (value for _, value in stated)} - {None}
    if len(found) > 1 or (found and finder.is_taken_back(answer, found)):
        return unread("the model named several labels; add options.examples")
    if label := next(iter(found), None):
        return label
    first = next(iter(explicit), answer)
    bare = first.strip().partition("\n")[0].strip(" \t\r\"'`*_.,:;()[]“”\u2018\u2019。")
    if not bare or folded(bare) in map(folded, labels):
        return unread("the model wrote no label that could be read; add options.examples")
    return bare


def _grades_parts(answer: str, labels: Sequence[str]) -> bool:
    """Say whether several keys have a label each, or one key is set above the others."""
    if _OVERALL.search(answer):
        return True
    if answer.count(":") < 2:
        return False
    label = "|".join(map(mention_of, labels))
    keys = re.findall(rf"""([\w ]{{0,20}})["'*]{{0,3}}:[ *"'\[]{{0,6}}(?:{label})(?! \w)""", answer)
    return sum(not DENIAL.search(folded(key)) for key in keys) > 1


class _LabelFinder:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = sorted(
            ((folded(label), label) for label in labels), key=lambda x: -len(x[0])
        )

    def label(self, text: str) -> str | None:
        """Return the label that this is, but for decoration. The longest wins, as "C#" over "C"."""
        plain, fits = folded(text), list[tuple[str, str]]()
        for name, label in self._labels:
            before, found, after = plain.partition(name)
            if not (found and is_decoration(before + after)):
                continue
            is_altered = after.startswith(("#", "%")) or "?" in after or before.endswith("!")
            is_part_of_a_number = name[0].isdigit() and before.endswith(("-", ".", ","))
            is_longest = not fits or fits[0][0] == name
            if is_longest and not (is_altered or is_part_of_a_number):
                fits.append((name, label))
        exact = [label for _, label in fits if len(fits) == 1 or label in text]
        return exact[0] if len(exact) == 1 else None

    def statements(self, answer: str) -> Iterator[tuple[str, str]]:
        """Yield whatever may be a label, each with the key that it came after."""
        parsed, prose = json_in(answer)
        yield from _values("", parsed)
        for found in _VERDICT.finditer(prose):
            yield "verdict", found[1] or found[2]
        for found in _TAG.finditer(prose):
            key = folded(found[1] or found[3])
            is_answer = _ANSWER_KEY.search(key) or prose.startswith("<")
            if is_answer and not DENIAL.search(key) and ends_its_line(prose, found.end()):
                yield key, found[2] or found[4]
        lines = [
            x for x in _TAG.sub("", prose).splitlines() if x.strip() and not _UNTICKED.search(x)
        ]
        key, is_alone = "", len(self.mentioned(prose)) == 1
        for number, line in enumerate(lines, 1):
            plain = _BULLET.sub("", unicodedata.normalize("NFKC", line).casefold()).strip()
            if not DENIAL.search(folded(key)):
                yield key, _BULLET.sub("", line)
            key = plain if plain.rstrip("*_ ").endswith(":") else ""
            sentences = _SENTENCE_ENDS.split(plain)
            if number == 1 and len(self.mentioned(plain)) == 1:
                yield "", self._without_remark(sentences[0])
            for position, sentence in enumerate(sentences, 1):
                is_last = (number, position) == (len(lines), len(sentences))
                yield from self._in_sentence(sentence, may_conclude=is_last or is_alone)

    def is_taken_back(self, answer: str, found: set[str | None]) -> bool:
        *earlier, last = SECOND_THOUGHTS.split(folded(answer))
        named = self.mentioned(last)
        return bool(earlier and named and not named & found)

    def _in_sentence(self, sentence: str, *, may_conclude: bool) -> Iterator[tuple[str, str]]:
        for text in dict.fromkeys([sentence, self._without_remark(sentence)]):
            key, _, value = text.replace(" = ", ":").rpartition(":")
            if (
                0 < len(key) <= _LONGEST_KEY
                and value.strip("*_ ")
                and not DENIAL.search(folded(key))
            ):
                yield key, value
            said = may_conclude and _STATEMENT.fullmatch(text.strip("*_ "))
            if said and not DENIAL.search(text[: said.start(1)]):
                yield "", said[1]

    def _without_remark(self, sentence: str) -> str:
        """Drop ", because it is kind", but nothing that changes the answer, such as "(false)"."""
        head, *remarks = _REMARK_BEGINS.split(sentence, maxsplit=1)
        is_harmless = remarks and not _UNDOES_IT.match(remarks[0])
        return (
            head if is_harmless and self.mentioned(remarks[0]) <= self.mentioned(head) else sentence
        )

    def mentioned(self, text: str) -> set[str | None]:
        plain, found = folded(text), set[str | None]()
        for name, label in self._labels:
            plain, count = re.subn(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", "\0", plain)
            if count:
                found.add(label)
        return found


def _values(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, tuple):
        if any(part is False and _FLAG.search(name) for name, part in value):
            return  # As in {"category": "toxic", "flagged": false}.
        # Several flags or scores, such as {"toxic": 1, "spam": 0}, name no label by themselves.
        for name, part in value:
            is_text = not isinstance(part, int | float) or len(value) == 1
            if not DENIAL.search(name := folded(name)) and (is_text or _ANSWER_KEY.search(name)):
                yield from _values(name, part)
    elif isinstance(value, list):
        for part in value:
            yield from _values(key, part)
    else:
        yield key, value if isinstance(value, str) else json.dumps(value)
