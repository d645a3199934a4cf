"""Say how the labels were made, in sentences that could go into a paper's methods."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version

from aggregator._audit import Audit, headline, reviewer_agreement, some_of
from aggregator.config.setup import Setup
from aggregator.config.task import Task
from aggregator.job.output import comparisons_caution
from aggregator.job.record import by_version, count_answers, dates, version_changes
from aggregator.report.data import Report
from aggregator.report.text import count
from aggregator.storage.records import AnswerGroup

_MOST_PROVIDERS, _MOST_SETUPS = 30, 5
_NO_RECORD = "No model, version or prompt is on record"


def method_sentences(task: Task, report: Report) -> list[str]:
    """The report is that of all the questions."""
    if (audit := report.job_audit or report.audit) is None:
        return []
    questions = list(report.questions.values()) or [report]
    return [
        *_combining(task, report, questions),
        *_providers(report),
        *changes_of(report),
        *_draw(audit, questions),
        *_reviewers(audit),
        *_accuracy(audit, questions),
        *comparisons_caution(report.comparisons),
    ]


def changes_of(report: Report) -> list[str]:
    is_job = report.is_job or report.job_method
    return version_changes(report.records, "the job" if is_job else "the recording")


def prompts_of(report: Report) -> dict[str, list[str]]:
    """Return each prompt, with the providers that were sent it."""
    prompts: dict[str, list[str]] = {}
    for name, groups in report.records.items():
        for prompt in dict.fromkeys(each.setup.prompt for each in groups if each.setup):
            if prompt:
                prompts.setdefault(prompt, []).append(name)
    return prompts


def _combining(task: Task, report: Report, questions: list[Report]) -> Iterator[str]:
    what = f"for {count(len(questions), 'question')}"
    if task.is_single:
        what = f"with one of {count(len(report.classes), 'class', 'classes')}"
    elif task.is_multi_label:
        what = f"with any of {count(len(questions), 'class', 'classes')}"
    items = count(report.items, "item")
    if n_unanswered := min(each.unanswered for each in questions) + report.unasked:
        items = f"{report.items - n_unanswered:,} of {items}"
    names = {each.job_method or each.method: 0 for each in questions if each.method}
    yield (
        f"We labelled {items} {what}, by combining the answers of "
        f"{count(len(report.weights), 'provider')} with the method "
        f"{' and '.join(map(repr, names))} of smee-aggregator {version('smee-aggregator')}."
    )
    if report.unasked:
        yield "They were a random pilot, and the figures estimate what all the items would get."
    if any(each.uses_features for each in questions):
        yield "The method also used the items' features."
    if not report.job_method and (n_taught := max(each.n_taught for each in questions)):
        yield f"The method learnt from {count(n_taught, 'true label')}."
    if n_selective := max(each.selective for each in questions):
        yield f"For {count(n_selective, 'item')}, not every provider had to be asked."
    if report.local:
        items = count(report.local, "item")
        yield f"A local model, trained on the providers' labels, answered {items}."


def _providers(report: Report) -> Iterator[str]:
    records = {name: report.records.get(name, []) for name in report.weights}
    known = {name: groups for name, groups in records.items() if any(x.setup for x in groups)}
    for name, groups in list(known.items())[:_MOST_PROVIDERS]:
        setups = list({x.setup.key: x.setup for x in groups if x.setup}.values())
        for setup in setups[-_MOST_SETUPS:]:
            yield _provider(
                name, setup, [x for x in groups if x.setup and x.setup.key == setup.key]
            )
        if n_earlier := len(setups[:-_MOST_SETUPS]):
            yield f"Before that, {name!r} was asked in {count(n_earlier, 'other way')}."
        if older := [x for x in groups if x.setup is None]:
            yield f"{_NO_RECORD} for {count_answers(older)} of {name!r}."
    if n_more := len(list(known)[_MOST_PROVIDERS:]):
        yield f"The JSON of `aggregator evaluate` describes {count(n_more, 'more provider')}."
    if silent := [name for name, groups in report.records.items() if not groups]:
        yield f"No answer came from {some_of(silent)}."
    if unknown := [name for name in records if name not in known and name not in silent]:
        which = some_of(unknown) if known or silent else "the providers"
        why = "their answers were read from a table, or were not recorded"
        if when := dates([group for name in unknown for group in records[name]]):
            why = f"the answers were stored {when} by a release that kept no such record"
        yield f"{_NO_RECORD} for {which}, since {why}."


def _provider(name: str, setup: Setup, groups: list[AnswerGroup]) -> str:
    notes = [f"protocol {setup.protocol!r}"]
    if setup.function:
        notes = [f"Python function {setup.function!r}"]
    elif setup.model:
        notes = [] if setup.model == name else [f"model {setup.model!r}"]
    notes += [f"{key} {value}" for key, value in setup.parameters.items()]
    if setup.examples:
        notes.append(count(setup.examples, "worked example"))
    if setup.redact:
        notes.append("personal data redacted")
    subject = f"The {'model' if setup.model == name else 'provider'} {name!r}"
    subject += f" ({', '.join(notes)})" if notes else ""
    fresh, reused = ([x for x in groups if x.is_reused is flag] for flag in (False, True))
    parts = [f"{count_answers(fresh)} {dates(fresh)}".strip()] if fresh else []
    if reused:
        parts.append(f"{count_answers(reused)} through a cache or an earlier job (undated)")
    ending = "" if setup.function else ", with no version on record"
    if versions := list(by_version(groups)):
        ending = f", and reported the version{'s' * bool(versions[1:])} {some_of(versions)}"
    return f"{subject} gave {' and '.join(parts)}{ending}."


def _draw(audit: Audit, questions: list[Report]) -> Iterator[str]:
    n_drawn = min(max(each.drawn for each in questions), audit.labels)
    design = (
        "sequential Poisson sampling, with known chances that favour doubtful items and rare "
        "classes. Each label was weighted by the inverse of its chance"
    )
    if all(each.is_draw_uniform for each in questions):
        design = "simple random sampling"
    if audit.is_all_reviewed or (audit.accuracy and audit.accuracy.is_exact):
        yield "Every item that the figures describe had a true label."
    elif n_drawn == audit.labels > 0:
        yield f"For true labels, {count(n_drawn, 'item')} came from {design}."
    elif n_drawn:
        yield f"Of {count(audit.labels, 'random true label')}, {n_drawn:,} came from {design}."
    elif audit.labels:
        yield f"The {count(audit.labels, 'true label')} that measure were declared a random sample."
    if audit.skipped:
        yield f"The intervals allow for {count(audit.skipped, 'drawn item')} that got no label."
    if n_picked := max(each.not_random for each in questions):
        yield f"Another {count(n_picked, 'true label')} did not measure, not being random."


def _accuracy(audit: Audit, questions: list[Report]) -> Iterator[str]:
    if audit.unmeasured:
        yield f"The figures leave out {count(audit.unmeasured, 'item')} that no draw covered."
    if audit.accuracy is None:
        yield "The accuracy of the labels was not measured."
        return
    yield from headline(audit)
    if not audit.accuracy.is_exact:
        yield f"That is a {100 * audit.level:g}% confidence interval."
    if any(each.n_taught for each in questions):
        yield "No item was scored by a model that had learnt from its own true label."


def _reviewers(audit: Audit) -> Iterator[str]:
    team = audit.reviewers
    if team and team.labels:
        yield f"True labels were given by {count(len(team.labels), 'named reviewer')}."
    if team and team.compared:
        yield from reviewer_agreement(replace(audit, reviewers=replace(team, disputed=0)))
    elif team or audit.labels:
        yield "No item was labelled by two named reviewers, so their agreement was not measured."
    if team and team.disputed:
        yield f"On {count(team.disputed, 'item')}, their disagreement was not settled."
