"""Pass the task's instruction and descriptions to language models, and theirs to reviewers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from aggregator.config.label_map import LabelMap, for_question, renamed
from aggregator.config.provider import Provider, Reading, protocol_of
from aggregator.config.task import Task
from aggregator.protocols.prompting import Prompted


def with_task_text(provider: Provider, task: Task) -> Provider:
    """Return the provider as if its `options` held the text that it gets from the task.

    Requests and versions are both made from this, so it doesn't matter where a text was written.
    """
    if not isinstance(protocol := protocol_of(provider), Prompted):
        return provider
    options, own = dict(provider.options), protocol.descriptions
    if task.instruction:
        options.setdefault("instruction", task.instruction)
    wants_none = "descriptions" in options and not own
    if task.descriptions and not wants_none and (given := _descriptions(provider, task, own)):
        options["descriptions"] = given | own
    return provider.model_copy(update={"options": options})


def example_texts(provider: Provider) -> list[str]:
    protocol = protocol_of(provider)
    return [each.text for each in protocol.examples] if isinstance(protocol, Prompted) else []


def for_reviewers(task: Task, providers: Iterable[Provider]) -> Task:
    """Fill the task's gaps with the text on which its language models agree.

    The result is only to be shown. In a prompt, one model's text would reach the others.
    """
    instructions, descriptions = set(), defaultdict(set)
    for provider in providers:
        # A model that answers only some questions may have been told about those alone.
        if isinstance(protocol := protocol_of(provider), Prompted) and not provider.questions:
            if "instruction" in provider.options:
                instructions.add(protocol.instruction)
            for label in protocol.descriptions.keys() - provider.drop_labels:
                descriptions[provider.label_map.get(label, label)].add(protocol.descriptions[label])
    agreed = {name: texts.pop() for name, texts in descriptions.items() if len(texts) == 1}
    return task.described(instructions.pop() if len(instructions) == 1 else None, agreed)


def _descriptions(provider: Provider, task: Task, own: Mapping[str, str]) -> dict[str, str]:
    """A label that questions describe differently goes by QUESTION.LABEL."""
    if task.is_multi_label:
        provider = renamed(provider, task.renamed_questions)
        return _by_label(provider, list(task.by_name), task.descriptions)
    readings = provider.questions or dict.fromkeys(task.by_name, Reading())
    asked = [question for question in task.questions if question.name in readings]
    texts = defaultdict[str, dict[str, str | None]](dict)
    for question in asked:
        reader = for_question(provider, question, readings[question.name], task)
        reader = renamed(reader, question.renamed_classes)
        found = _by_label(reader, question.classes, question.descriptions)
        for label in reader.labels or question.classes:
            if (key := f"{question.name}.{label}") not in own and label not in own:
                texts[label][key] = found.get(label)
    # Under such a question's name, a description would be taken for its instruction.
    reserved = {each.name for each in asked if not each.instruction and len(asked) > 1}
    given: dict[str, str | None] = {}
    for label, by_key in texts.items():
        if len(distinct := set(by_key.values())) == 1 and label not in reserved:
            given[label] = distinct.pop()
        else:
            given |= by_key
    return {key: text for key, text in given.items() if text}


def _by_label(
    provider: Provider, classes: Sequence[str], descriptions: Mapping[str, str]
) -> dict[str, str]:
    """Give each of the provider's labels the description of the class that it means."""
    label_map = LabelMap(provider, classes)
    texts = {k: descriptions[name] for k, name in enumerate(classes) if name in descriptions}
    places = {label: label_map.require(label) for label in provider.labels or classes}
    return {label: texts[k] for label, k in places.items() if k in texts}
