"""Put several questions to a language model in one message, and read its answer to each."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from aggregator._errors import ConfigError
from aggregator._results import Failure, unread
from aggregator.protocols.reply_text import THOUGHT_BEGINS, after_thinking, folded
from aggregator.protocols.written import NO_ANSWER, written_label

_LEFT_OUT = unread("the model left this question out; add options.examples")
_UNREADABLE = unread("the model's answer could not be read; add options.examples")
_SEVERAL = unread("the model gave several answers; add options.examples")
_NUMBERING = re.compile(r"^\W*\d+[.)] ")
_QUOTED_PAIR = re.compile(
    r"""[{,]\s*(["'])([^"'\n]{1,200})\1\s*:\s*("[^"]*"|'[^']*'|[^\s,{}\[][^\n,}]*)"""
)
_GRADE_OF = re.compile(r" (score|grade|rating)$")
_WRAPPER = re.compile(
    r"(answer|label|tag|result|classification|score|grade|rating)s?|class(es)?|categor(y|ies)"
)
_BOOLEANS = {"true": "yes", "false": "no", "1": "yes", "0": "no"}
_LONGEST_ANSWER = 50_000


class Asked(NamedTuple):
    name: str
    labels: Sequence[str]
    instruction: str | None = None
    is_ordinal: bool = False

    def described(self, descriptions: Mapping[str, str]) -> dict[str, str]:
        """Pick out its labels' descriptions. One under QUESTION.LABEL is for one question."""
        return {
            label: descriptions[key]
            for label in self.labels
            for key in (label, f"{self.name}.{label}")
            if key in descriptions
        }


@dataclass(frozen=True)
class Questionnaire:
    questions: Sequence[Asked]
    is_multi_label: bool = False
    """Each question asks whether the class of its name holds."""

    def lines(self, descriptions: Mapping[str, str]) -> list[str]:
        if self.is_multi_label:
            lines = ["Say for each of these classes whether it applies. Several may, or none."]
            for name, *_ in self.questions:
                lines.append(f"{name}: {descriptions[name]}" if name in descriptions else name)
            return lines
        lines = ["Answer each of these questions about the message."]
        for asked in self.questions:
            name, labels, instruction, _ = asked
            texts = asked.described(descriptions)
            lines += ["", f"{name}: {instruction or descriptions.get(name, 'Which fits best?')}"]
            lines += [f"- {x}: {texts[x]}" if x in texts else f"- {x}" for x in labels]
        return lines

    def form(self) -> str:
        choices = (
            f"{_json(name)}: {' or '.join(map(_json, labels))}"
            for name, labels, *_ in self.questions
        )
        return f"Reply with one JSON object, and nothing else: {{{', '.join(choices)}}}"

    def written(self, label: Any) -> str:
        """Return the reply that a worked example with this label should have."""
        names = [each.name for each in self.questions]
        if self.is_multi_label and isinstance(label, list) and set(label) <= set(names):
            label = {name: "yes" if name in label else "no" for name in names}
        if not isinstance(label, dict) or any(
            label.get(name) not in labels for name, labels, *_ in self.questions
        ):
            form = "list which apply out of" if self.is_multi_label else "give a class for each of"
            raise ConfigError(f"options.examples: each `label` must {form} {names}")
        return _json({name: label[name] for name in names})

    def longest_reply(self) -> int:
        """Return its size in bytes, with room for indentation."""
        longest = {name: max(labels, key=len) for name, labels, *_ in self.questions}
        return len(_json(longest).encode()) + 8 * len(longest)

    def read(self, text: str) -> dict[str, str | Failure] | Failure:
        answer = after_thinking(text)
        if THOUGHT_BEGINS.match(answer) or len(answer) > _LONGEST_ANSWER:
            return NO_ANSWER
        said: dict[str, list[Any]] = {}
        for key, value in self._pairs(answer):
            said.setdefault(key, []).append(value)
        plain = {_GRADE_OF.sub("", folded(key)): values for key, values in said.items()}
        plain |= {folded(key): values for key, values in said.items()}
        return {
            asked.name: _label(said.get(asked.name) or plain.get(folded(asked.name), []), asked)
            for asked in self.questions
        }

    def _pairs(self, answer: str) -> list[tuple[str, Any]]:
        names = [folded(each.name) for each in self.questions]
        parsed = _json_in(answer)
        if isinstance(parsed, tuple) and not any(
            {folded(key), _GRADE_OF.sub("", folded(key))} & set(names) for key, _ in parsed
        ):
            # As in {"answers": {...}}, or {"labels": [...], "reason": "..."}.
            inner = [value for key, value in parsed if _WRAPPER.fullmatch(folded(key))]
            parsed = inner[0] if len(inner) == 1 else ()
        if isinstance(parsed, tuple):
            return list(parsed)
        if self.is_multi_label and isinstance(parsed, list):
            held = {folded(str(name)) for name in parsed}
            return [(name, name in held) for name in names if held <= set(names)]
        if almost_json := _QUOTED_PAIR.findall(answer):
            return [(key, value) for _, key, value in almost_json]
        lines = (_NUMBERING.sub("", line).partition(":") for line in answer.splitlines())
        return [(key.strip(" \t-*_`\"'#{"), value.strip(" ,")) for key, _, value in lines if value]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _json_in(answer: str) -> Any:
    """An object comes as a tuple of pairs, so that a key that is given twice can be noticed."""
    for opening, closing in ("{}", "[]"):
        with suppress(ValueError, RecursionError):
            start, end = answer.index(opening), answer.rindex(closing) + 1
            if opening == "{" or not answer[:start].strip("`json \n"):
                return json.loads(answer[start:end], object_pairs_hook=tuple)
    return None


def _label(values: Sequence[Any], asked: Asked) -> str | Failure:
    found = {_read_value(value, asked) for value in values}
    if len(found) > 1:
        return _SEVERAL
    return found.pop() if found else _LEFT_OUT


def _read_value(value: Any, asked: Asked) -> str | Failure:
    if value is None:
        return _LEFT_OUT
    try:
        text = value if isinstance(value, str) else _json(_as_dicts(value))
    except RecursionError:
        return _UNREADABLE
    if set(map(folded, asked.labels)) == {"no", "yes"}:
        text = _BOOLEANS.get(folded(text), text)
    # The value is already under the question's name, so any other name in it is a part's.
    instruction = f"Rate the overall {asked.name}."
    return written_label(text, asked.labels, instruction, is_ordinal=asked.is_ordinal)


def _as_dicts(value: Any) -> Any:
    if isinstance(value, tuple):
        return {key: _as_dicts(part) for key, part in value}
    if isinstance(value, list):
        return list(map(_as_dicts, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
