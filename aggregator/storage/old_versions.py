"""How releases 0.1.0 and 0.2.0 spelt a provider's settings, in the hashes that they stored."""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from aggregator.config.provider import Provider, import_path, protocol_of
from aggregator.config.redaction import RedactionSettings
from aggregator.config.task import Task
from aggregator.config.versions import spell_classes
from aggregator.protocols.logprobs import start_differently
from aggregator.protocols.openai_chat import OpenAIChat
from aggregator.protocols.prompting import Prompted

# The two spellings for version 1 are stored as hashes, so these lists keep their order.
_REQUEST = ("name", "protocol", "url", "options", "headers", "function", "batch_function")
_READING = ("answer", "labels", "label_map", "drop_labels", "otherwise")
_PRIVACY = ("fields", "redact", "keep_image_metadata")
_ADDRESS = ("url", "headers")
# Words that a tokenizer begins with one letter, or with a word such as "to": first OpenAI's
# o200k_base, then cl100k_base or Mistral's Tekken. `make conformance` checks them.
_SPLIT_BY_O200K = """
anxiety anxious bored cancellation caring detractor dissatisfied dovish dutch factual french genuine
german gore greeting guilt happiness hateful inappropriate injection injections inquiries inquiry
jailbreak jailbroken japanese joke lifestyle mauvais miedo nervousness nojo pessimism praise
praising rude satisfied sci sorpresa suspicious toxic vulgar wut
"""
_SPLIT_BY_OTHERS = """
bearish billing bom culture economics economy fashion favor fear fearful fearless frog gaming grief
gut haineux happy harmful harmless hate hawkish junk literal memo mixed sad sadness sarcasm
sarcastic science sell sport sports suggestion toxicity toxique
"""
_USES_O200K = re.compile(r"gpt-(4o|4\.|[5-9])")


def spell_for_cache(provider: Provider, task: Task) -> list[bytes]:
    """Return each release's spelling, with the classes' present names and their old ones."""
    names, newer = [*_REQUEST, *_READING], _newer(provider, task)
    spellings = []
    for classes in spell_classes(task):
        values = [classes, *(_value(provider, name) for name in names)]
        if newer or not task.is_single or _loses_labels(provider, classes):
            spellings.append(_spell([*values, newer]))
        else:
            as_given = [classes, *(getattr(provider, name) for name in names)]
            spellings += [_spell(values), json.dumps(as_given, default=_name_of).encode()]
    return list(dict.fromkeys(spellings))


def spell_for_journal(provider: Provider, task: Task, redaction: RedactionSettings) -> list[bytes]:
    """A journal's spellings have no address."""
    names = [name for name in (*_REQUEST, *_READING, *_PRIVACY) if name not in _ADDRESS]
    values = {name: _value(provider, name) for name in names}
    rules = redaction.model_dump()
    # Those releases took no `model` for what `model = false` says today.
    redactions = [rules, rules | {"model": rules["model"] or None}] if provider.redact else [None]
    earlier = [getattr(provider, n) for n in sorted(["options", *_READING, "fields", "redact"])]
    newer = _newer(provider, task)
    spellings = [_spell(values | newer | {"redaction": each}) for each in redactions]
    return spellings + [repr(earlier).encode()] * (not newer)


def was_misread(provider: Provider, task: Task) -> bool:
    """Say whether release 0.1.0 is known to have dropped the probability of one of its labels."""
    return task.is_single and _loses_labels(provider, task.questions[0].classes)


def _loses_labels(provider: Provider, classes: Sequence[str]) -> bool:
    protocol = protocol_of(provider)
    if not isinstance(protocol, OpenAIChat) or not protocol.reads_logprobs:
        return False
    names = [label.casefold() for label in provider.labels or classes]
    had_words = start_differently(names) if protocol.letters is None else not protocol.letters
    lost = _SPLIT_BY_O200K + ("" if _USES_O200K.search(protocol.model) else _SPLIT_BY_OTHERS)
    first_words = {re.split(r"[\W\d_]", name)[0] for name in names}
    return had_words and not first_words.isdisjoint(lost.split())


def _newer(provider: Provider, task: Task) -> dict[str, Any]:
    """These settings are spelt only where they are used, so that other hashes stay as they were."""
    newer = provider.model_dump(include={"cuts", "scale", "questions"}, exclude_none=True)
    asked = [each for each in task.questions if each.name in (provider.questions or task.by_name)]
    instructions = {each.name: each.instruction for each in asked if each.instruction}
    if instructions and isinstance(protocol_of(provider), Prompted):
        newer["instructions"] = instructions
    return newer


def _value(provider: Provider, name: str) -> Any:
    value = getattr(provider, name)
    if name in ("drop_labels", "fields"):
        return value and sorted(value)
    # Functions that one factory made differ only in the name that they were imported by.
    path = import_path(provider) if callable(value) else None
    return path.replace(":", ".").rsplit(".", 1) if path else value


def _spell(values: object) -> bytes:
    plain = json.loads(json.dumps(values, default=_name_of))  # Only text can be sorted as keys.
    return json.dumps(plain, sort_keys=True).encode()


def _name_of(value: Any) -> Any:
    """Tell local functions apart, in a way that holds from one process to the next."""
    if isinstance(value, partial):
        bound = [*enumerate(value.args), *sorted(value.keywords.items())]
        plain = [(n, v if isinstance(v, str | int | float) else _name_of(v)) for n, v in bound]
        return [_name_of(value.func), plain]
    named = value if hasattr(value, "__qualname__") else type(value)
    return [getattr(named, "__module__", None), named.__qualname__]
