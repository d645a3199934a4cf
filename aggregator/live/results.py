"""Turn an item's answers and decisions into its `Result`."""

from aggregator._results import LOCAL_MODEL, Decision, Result, no_decision
from aggregator.config.task import UNNAMED, YES, Question, Task
from aggregator.fit.overview import overall_weights
from aggregator.live.fetch_result import FetchResult
from aggregator.live.learner import Learner

_NOBODY_MAY_SEE = "no provider may see this item, so the local model answered"


def decide(question: Question, fetched: FetchResult, learner: Learner) -> Decision:
    if fetched.shortfall(question):
        return no_decision(learner.stream.weights())
    if fetched.local is None:
        return learner.stream.decide(
            fetched.vectors, fetched.lost, is_by_choice=fetched.is_by_choice
        )
    caveat = _NOBODY_MAY_SEE if fetched.is_kept_from_everyone else None
    is_sure = fetched.encoded is not None and fetched.encoded.is_sure
    return learner.decide_locally(fetched.local, caveat, is_sure)


def result_of(
    question: Question,
    fetched: FetchResult,
    decision: Decision,
    ticket: str | None,
    *,
    has_local: bool,
) -> Result:
    error = fetched.shortfall(question) if decision.label is None else None
    answers = {n: fetched.handles[n].by_class(question.name, x) for n, x in fetched.vectors.items()}
    is_local = fetched.local is not None and error is None
    if is_local:
        answers[LOCAL_MODEL] = dict(decision.probabilities)
    return Result(
        **vars(decision),
        id=fetched.id,
        answers=answers,
        local=is_local if has_local else None,
        failures=fetched.failures,
        skipped=fetched.skipped,
        cached=list(fetched.cached),
        spent=fetched.spent,
        error=error,
        _ticket=ticket,
        _question=question.name,
    )


def overall_result(task: Task, fetched: FetchResult, results: dict[str, Result]) -> Result:
    if task.is_single:
        return results[UNNAMED]
    probabilities, answers = {}, dict[str, dict[str, float]]()
    for output, (question, name) in task.outputs.items():
        if name in results[question].probabilities:
            probabilities[output] = results[question].probabilities[name]
        for provider, answer in results[question].answers.items():
            own = {output: answer[name]} if name in answer else {}
            answers.setdefault(provider, {}).update(own)
    every = list(results.values())
    errors = (task.by_name[name].about(each.error) for name, each in results.items() if each.error)
    partial = {name: call.partial.cause for name, call in fetched.calls.items() if call.partial}
    holding = [name for name, each in results.items() if each.label == YES]
    return Result(
        label=None,
        probabilities=probabilities,
        confidence=min(each.confidence for each in every),
        needs_review=any(each.needs_review for each in every),
        weights=overall_weights(each.weights for each in every),
        fallback=next((each.fallback for each in every if each.fallback), None),
        id=fetched.id,
        answers=answers,
        failures=fetched.failures | partial,
        skipped=fetched.skipped,
        cached=list(fetched.cached),
        spent=fetched.spent,
        error=fetched.refusal or next(errors, None),
        labels=holding if task.is_multi_label else None,
        questions=results,
        local=every[0].local,
        _ticket=every[0].ticket,
    )
