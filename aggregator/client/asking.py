"""Work out how one provider is asked the task's questions, and how its reply is read."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aggregator._errors import ConfigError
from aggregator._validation import suggest
from aggregator.client.alignment import Aligner
from aggregator.client.splitting import ByClass, ByQuestion
from aggregator.config.label_map import for_question, renamed
from aggregator.config.presets import by_category
from aggregator.config.prompt import with_task_text
from aggregator.config.provider import Provider, Reading, protocol_of
from aggregator.config.task import YES_OR_NO, Question, Task
from aggregator.ensemble.answers import Bools
from aggregator.protocols.base import AnswerKind, Protocol
from aggregator.protocols.prompting import Prompted
from aggregator.protocols.several import Asked, Questionnaire

AnyAligner = Aligner | ByClass | ByQuestion
_FOR_ONE_QUESTION = ("labels", "otherwise", "cuts")


class ProviderConfigError(ConfigError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"provider {self.name!r}: {self.problem}"


class Asking(NamedTuple):
    protocol: Protocol | None
    aligner: AnyAligner
    covers: dict[str, Bools]
    """For each question that it answers, the classes that it knows."""


def asking(provider: Provider, task: Task) -> Asking:
    try:
        if provider.questions is not None and (task.is_single or task.is_multi_label):
            raise ConfigError(
                "`questions` goes with [[questions]] tables. "
                "To say which classes this provider knows, use `labels`"
            )
        provider = with_task_text(provider, task)
        aligner: AnyAligner
        if task.is_single:  # The whole reply is the answer, so there is nothing to split.
            protocol = protocol_of(provider)
            if isinstance(protocol, Prompted):
                protocol = protocol.answering("", is_ordinal=task.questions[0].learning.ordinal)
            aligner = _aligner(provider, task.questions[0], protocol, task)
        elif task.is_multi_label:
            protocol, aligner = _by_class(provider, task)
        else:
            protocol, aligner = _by_question(provider, task)
        if protocol is not None:
            protocol.check_labels(aligner.labels)
    except ConfigError as error:
        raise ProviderConfigError(provider.name, str(error)) from None
    covers = {name: aligner.covers[span] for name, span in task.spans.items()}
    return Asking(protocol, aligner, {name: mask for name, mask in covers.items() if mask.any()})


def providers_by_question(providers: Iterable[Provider], task: Task) -> dict[str, list[str]]:
    """Refuse a question that too few of these providers answer."""
    covers = {provider.name: asking(provider, task).covers for provider in providers}
    found = {name: [each for each in covers if name in covers[each]] for name in task.by_name}
    for question in task.questions:
        count = len(found[question.name])
        if covers and count < question.min_answers:
            problem = f"{count} providers answer it, and min_answers is {question.min_answers}"
            raise ConfigError(question.about(f"{problem}; add a provider that does"))
    return found


def _by_class(provider: Provider, task: Task) -> tuple[Protocol | None, AnyAligner]:
    provider = provider.model_copy(update=by_category(provider.preset, dict(provider)))
    protocol = protocol_of(provider)
    aligner = ByClass(task, renamed(provider, task.renamed_questions), _kind(provider, protocol))
    if isinstance(protocol, Prompted):
        asked = [Asked(label, YES_OR_NO) for label in aligner.labels]
        protocol = protocol.asking(Questionnaire(asked, is_multi_label=True))
    return protocol, aligner


def _by_question(provider: Provider, task: Task) -> tuple[Protocol | None, AnyAligner]:
    readings = provider.questions or dict.fromkeys(task.by_name, Reading())
    for name in readings:
        if name not in task.by_name:
            hint = suggest(name, task.by_name)
            raise ConfigError(f"questions: {name!r} is not a question; {hint}")
    questions = [question for question in task.questions if question.name in readings]
    if len(questions) > 1 or readings[questions[0].name].path:
        changes = by_category(provider.preset, dict(provider))
        provider = provider.model_copy(update=changes)
        given = [name for name in _FOR_ONE_QUESTION if getattr(provider, name) is not None]
        if given and len(questions) > 1 and not changes:
            raise ConfigError(
                f"`{given[0]}` can describe only one question. Move it into `questions`, or if "
                'this provider answers only one, name that with questions = ["NAME"]'
            )
    protocol = protocol_of(provider)
    if isinstance(protocol, Prompted):
        protocol = _prompted(protocol, questions, readings)
    aligners = {}
    for question in questions:
        own = for_question(provider, question, readings[question.name], task)
        try:
            aligners[question.name] = _aligner(own, question, protocol, task)
        except ConfigError as error:
            raise ConfigError(question.about(str(error))) from None
    return protocol, ByQuestion(task, aligners, provider)


def _prompted(
    protocol: Prompted, questions: list[Question], readings: Mapping[str, Reading]
) -> Prompted:
    if any(reading.path for reading in readings.values()):
        raise ConfigError(
            "questions: a language model is told where to answer, so it needs no path; "
            "remove `path`"
        )
    if len(questions) > 1:
        asked = [
            Asked(
                each.name,
                readings[each.name].labels or each.classes,
                each.instruction,
                each.learning.ordinal,
            )
            for each in questions
        ]
        return protocol.asking(Questionnaire(asked))
    protocol = protocol.answering(questions[0].name, is_ordinal=questions[0].learning.ordinal)
    if (instruction := questions[0].instruction) and "instruction" in protocol.model_fields_set:
        instruction = f"{protocol.instruction} {instruction}"
    return protocol.model_copy(update={"instruction": instruction or protocol.instruction})


def _aligner(
    provider: Provider, question: Question, protocol: Protocol | None, task: Task
) -> Aligner:
    provider = renamed(provider, question.renamed_classes)
    instruction = question.instruction or task.instruction or ""
    return Aligner(provider, question.classes, _kind(provider, protocol), instruction)


def _kind(provider: Provider, protocol: Protocol | None) -> AnswerKind:
    return provider.answer or ("probabilities" if protocol is None else protocol.answer_kind)
