"""What the reader should conclude. The page, the terminal and the JSON all give these sentences."""

from collections.abc import Iterator
from dataclasses import dataclass

from aggregator._audit import (
    Alternative,
    Audit,
    Estimate,
    cautions,
    is_measured,
    is_multi_label,
    missed_classes,
    reviewer_agreement,
    some_of,
)
from aggregator._display import percent
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.agreement import FEWEST_ANSWERS
from aggregator.report.data import Report
from aggregator.report.text import between, count, points

_TOO_CLOSE, _NARROW, _MOST_NAMED = 0.02, 0.04, 8
_MOST, _NEARLY_ALL = 0.9, 0.995


@dataclass(frozen=True)
class Finding:
    """Names are in quotes and settings in backticks, as in the library's other messages."""

    claim: str = ""
    detail: str = ""

    def __str__(self) -> str:
        parts = filter(None, (self.claim, self.detail))
        return " ".join(f"{x[0].upper()}{x[1:].removesuffix('.')}." for x in parts)


def findings_of(report: Report) -> list[Finding]:
    audit = report.audit
    if audit is None or not (report.scorecard or report.questions or audit.accuracy):
        return [_no_answers(report)]
    return [
        *map(Finding, missed_classes(audit)),
        *_accuracy(report, audit),
        *about_providers(report),
        *_cautions(report, audit),
        *_calls(report),
    ]


def about_providers(report: Report) -> Iterator[Finding]:
    """Say which provider is best, and what to do about the providers."""
    if (audit := report.audit) is None:
        return
    if not is_measured(audit):
        yield from _by_agreement(report)
        return
    if len(report.weights) < 2:
        return
    if not report.questions:
        yield _best(report, audit)
    if _is_failing_now(report):
        return
    advised = advised_set(report)
    if advised and _is_ahead(report):
        yield _ask_the_best(report, advised)
        return
    for name, own in (report.questions or {"": report}).items():
        yield from _if_beaten(own, name, advised)
    if advised:
        yield _ask_fewer(report, audit, advised)
    elif report.frontier:
        yield _keep_all(report, audit)


def advised_set(report: Report) -> Alternative | None:
    """Return the providers to ask, or None if that is all of them."""
    if report.frontier and _is_ahead(report):
        return report.frontier.advised
    cheapest = report.audit and report.audit.cheapest
    return cheapest if cheapest and cheapest.cost_saved else None


def ranking_basis(report: Report) -> str:
    assert report.scorecard is not None
    card = report.scorecard
    if card.cannot_tell and not report.measured:
        return str(Finding(card.cannot_tell))
    unranked = [name for name, score in card.providers.items() if not score.rank]
    if not report.measured:
        basis = "Ranked by an estimate of accuracy (~), from how the providers agree."
        return basis + (f" A rank takes {FEWEST_ANSWERS} answers." if unranked else "")
    basis = "Ranked by accuracy on the random true labels, each on the items that it answered."
    if unranked:
        share = ", and a fifth of them all" if report.audit and report.audit.best_provider else ""
        basis += f" A rank takes answers to {FEWEST_LABELS} labelled items{share}."
    if any(card.providers[x].estimated_accuracy and x not in report.measured for x in unranked):
        basis += " A figure with ~ is only an estimate from agreement."
    return basis


def better_method(report: Report) -> str | None:
    """Return the most accurate method, if it clearly leads the one that is in use."""
    audit, chosen = report.audit, report.methods.get(report.method)
    if not (audit and audit.accuracy and chosen and chosen.accuracy_interval):
        return None
    if report.is_as_served or audit.beats_best_provider is False:
        return None
    best = max(report.methods, key=lambda name: report.methods[name].accuracy or 0)
    to_beat = max(chosen.accuracy_interval[1], audit.accuracy.high)
    return best if (report.methods[best].accuracy or 0) > to_beat else None


def _no_answers(report: Report) -> Finding:
    todo = "" if report.live else "Classify some items with `record` set, and report again."
    if report.failing:
        todo = "Run `aggregator check` to learn why the calls fail."
    return Finding("There are no answers yet, so there is nothing to rank or combine.", todo)


def _accuracy(report: Report, audit: Audit) -> Iterator[Finding]:
    if (accuracy := audit.accuracy) is None:
        yield Finding(audit.cannot_tell or "")
        return
    subject = "The labels are"
    if audit.is_all_reviewed:
        subject = "Every row has its true label. The combination's own labels would be"
    elif report.is_as_served:
        subject = "The labels that were served are"
    elif report.job_method:
        subject = f"With `{report.method}`, the labels would be"
    right = f"right {percent(accuracy.value, 1)} of the time"
    if is_multi_label(audit):
        right = f"wholly right in {percent(accuracy.value, 1)} of the rows"
    over = ", on average over the questions" if audit.questions and not audit.class_shares else ""
    detail = f"That is measured on {count(audit.labels, 'random true label')}"
    detail += "." if accuracy.is_exact else f", with a {percent(audit.level)} interval."
    if report.n_taught and not (report.is_job or report.is_as_served or report.job_method):
        detail += " It assumes that the method has learnt from them."
    ends = "" if accuracy.is_exact else f" ({between(accuracy)})"
    yield Finding(f"{subject} {right}{ends}{over}.", detail)
    if error := audit.mean_absolute_error:
        ranks = audit.rank_correlation
        yield Finding(
            f"A label is {error.value:.2f} grades off on average{_ends(error)}.",
            f"The score's rank correlation with the truth is {ranks.value:.2f}{_ends(ranks)}."
            if ranks
            else "",
        )
    if report.live and any(each.drift for each in report.live.providers.values()):
        yield Finding(
            "A provider has drifted.",
            f"Until there are {FEWEST_LABELS} random labels for later items, these figures "
            "describe the time before that.",
        )


def _by_agreement(report: Report) -> Iterator[Finding]:
    if report.scorecard is None:
        return
    ranked = [score for score in report.scorecard.providers.values() if score.rank]
    estimates = [score.estimated_accuracy or 0 for score in ranked]
    if not ranked:
        yield Finding("Agreement alone can't say whom to trust here.", "The scorecard says why.")
    elif max(estimates) - min(estimates) < _TOO_CLOSE:
        yield Finding("The providers look about equally accurate, judging by agreement alone.")
    else:
        best, worst = ranked[0].name, ranked[-1].name
        detail = "That is only an estimate, so drop nobody before you have true labels."
        if share := _partial_coverage(report, best):
            detail = f"{detail} {best!r} answered {share} of the items."
        claim = f"By agreement alone, {best!r} looks the most accurate and {worst!r} the least."
        yield Finding(claim, detail)


def _best(report: Report, audit: Audit) -> Finding:
    if (best := audit.best_provider) is None or audit.lead is None:
        return Finding(
            detail="No provider answered enough of the labelled items to be compared with the "
            "combination."
        )
    own = audit.provider_accuracy[best]
    assert own is not None
    start = f"The best single provider is {best!r}, right on {percent(own.value, 1)} of the items"
    claim, where = f"{start} ({between(own)}).", "The combination"
    if share := _partial_coverage(report, best):
        claim = f"{start} that it answered ({between(own)})."
        claim += f" It answered {share} of the items."
        where = "On those items, the combination"
    verdict = {None: "not clearly better or worse", True: "better", False: "worse"}
    return Finding(claim, f"{where} is {verdict[audit.beats_best_provider]}: {_moves(audit.lead)}.")


def _ask_the_best(report: Report, alone: Alternative) -> Finding:
    (name,), details = alone.providers, ["It is more accurate than the combination."]
    if share := _partial_coverage(report, name):
        details = [f"It is more accurate even though {share} of the items would get a label."]
    if at_risk := alone.recall_at_risk:
        details.append(f"But it may find less of {some_of(at_risk)}.")
        details += _recalls(report, name, at_risk[0])
        details.append("If that matters more than the accuracy, keep every provider.")
    return Finding(f"Ask only {name!r}{_saving(alone)}.", " ".join(details))


def _recalls(report: Report, provider: str, label: str) -> Iterator[str]:
    """Compare the provider's recall with the combination's, if true labels measure both."""
    if report.scorecard is None or report.audit is None:
        return
    own, ours = report.scorecard.providers[provider].recall, report.audit.recall
    if (alone := own.get(label)) is not None and (combined := ours.get(label)):
        yield (
            f"Its recall of {label!r} is {percent(alone)}, "
            f"and the combination's is {percent(combined.value)}."
        )


def _if_beaten(report: Report, question: str, advised: Alternative | None) -> Iterator[Finding]:
    """For a provider that beats the combination, but can't take its place."""
    if (audit := report.audit) is None or audit.beats_best_provider is not False:
        return
    best, where = audit.best_provider, f"For {question!r}, take" if question else "Take"
    if best not in report.prices:
        yield Finding(f"Bring back {best!r}, which beat the combination and is no longer asked.")
    elif advised and best not in advised.providers:
        yield Finding(detail=f"As it is now, the model is no longer clearly behind {best!r}.")
    else:
        yield Finding(
            f"{where} the answer of {best!r} wherever it gives one.",
            "It beats the combination there. `--details` adds the answers to a job's output.",
        )


def _ask_fewer(report: Report, audit: Audit, advised: Alternative) -> Finding:
    kept = advised.providers
    dropped = [name for name in report.prices if name not in kept]
    verb, named = ("Ask only", kept) if len(kept) <= len(dropped) else ("Drop", dropped)
    action = f"{verb} {_all_of(named)}"
    assert advised.accuracy_change is not None
    what = "Against the model as it is now, accuracy" if report.is_as_served else "Accuracy"
    details = [f"{what} would change by {_moves(advised.accuracy_change)}."]
    level = report.frontier and report.frontier.advised
    if level and level.unanswered > 1 - _NEARLY_ALL:
        details.append(f"That counts {percent(level.unanswered)} of the items going unanswered.")
    if (best := audit.best_provider) in dropped:
        share = _partial_coverage(report, best)
        why = f"it answered {share} of the items, and " if share else ""
        details.append(f"{best!r} ranks first, but {why}the others do as well without it.")
    savings = {name: audit.without[name].cost_saved for name in dropped if name in audit.without}
    if len(savings) > 1 and advised.cost_basis != "calls":
        dearest = max(savings, key=lambda name: savings[name] or 0)
        share = f"{percent(savings[dearest])} of the {advised.cost_basis}"
        details.append(f"Of those dropped, {dearest!r} alone is {share}.")
    if len(named) > _MOST_NAMED:
        action = f"{verb} {len(named):,} of the {len(report.prices):,} providers"
        details.append(f"Those {len(named):,} are {_all_of(named)}.")
    return Finding(f"{action}{_saving(advised)}.", " ".join(details))


def _keep_all(report: Report, audit: Audit) -> Finding:
    assert report.frontier is not None
    which = "provider with a known price" if report.frontier.unpriced else "provider"
    why = f"These labels don't show that any {which} could be dropped without a loss."
    if any(audit.missed.values()):
        why = "Finding a class that is mostly missed may take all their answers."
    return Finding("Keep every provider for now.", report.frontier.cannot_tell or why)


def _cautions(report: Report, audit: Audit) -> Iterator[Finding]:
    accuracy, lines = audit.accuracy, list[str]()
    if audit.labels_to_halve and not (accuracy and accuracy.high - accuracy.low <= _NARROW):
        lines.append(
            f"About {audit.labels_to_halve:,} more random labels would halve these intervals."
        )
    if audit.cannot_accept:
        lines.append(audit.cannot_accept)
    elif audit.accepted is not None:
        share = f"{'at least ' if audit.questions else ''}{percent(audit.accepted)}"
        lines.append(f"Within `max_error`, {share} of the items need no review.")
    if is_measured(audit):
        lines += cautions(audit)
    lines += reviewer_agreement(audit)
    if report.not_random:
        lines.append(
            "Only items that were chosen at random can speak for other items. So "
            f"{count(report.not_random, 'true label')} of items that were picked on purpose count "
            "only for their own rows."
        )
    if report.scorecard and (warnings := report.scorecard.warnings):
        which = count(len(warnings), "warning") if warnings[1:] else "warning"
        lines.append(f"Read the scorecard's {which} before relying on estimates or weights.")
    doubtful = sum(band.items for band in report.confidence[: len(report.confidence) // 2])
    if doubtful and not accuracy:
        lines.append(f"For {count(doubtful, 'item')}, the confidence is under 50%.")
    return (Finding(detail=line) for line in lines)


def _calls(report: Report) -> Iterator[Finding]:
    if (failing := report.failing) and not report.live:
        (name, calls), n_others = failing[0], len(failing) - 1
        details = [f"{count(n_others, 'other provider')} also had failures."] if n_others else []
        if report.scorecard and not (report.unanswered or report.unasked):
            details.append("Every item still got an answer.")
        claim = f"{name!r} failed on {percent(calls.failure_rate, 1)} of its items."
        yield Finding(claim, " ".join(details))
    if report.local:
        yield Finding(
            f"{report.local:,} of {count(report.items, 'item')} stayed at home.",
            "The local model answered them, and only a required provider saw them. The audit "
            "covers them. The figures for providers and methods describe the other items, which "
            "are mostly harder.",
        )
    if report.unanswered:
        yield Finding(
            f"Nobody answered {report.unanswered:,} of the items.",
            "The accuracy and the classes' shares describe only the other items."
            if report.audit and report.audit.accuracy
            else "",
        )


def _is_ahead(report: Report) -> bool:
    return bool(report.frontier and any(each.is_ahead for each in report.frontier.sets))


def _is_failing_now(report: Report) -> bool:
    return bool(report.live and any(each.cause for each in report.live.providers.values()))


def _partial_coverage(report: Report, name: str) -> str | None:
    """Return the share of the items that the provider answered, unless it is nearly all."""
    share = report.coverage(name)
    if share >= _NEARLY_ALL:
        return None
    return percent(share) if share >= _MOST else f"only {percent(share)}"


def _saving(advised: Alternative) -> str:
    if not advised.cost_saved:
        return ""
    return f", and save {percent(advised.cost_saved)} of the {advised.cost_basis}"


def _all_of(names: list[str]) -> str:
    *firsts, last = map(repr, names)
    return f"{', '.join(firsts)} and {last}" if firsts else last


def _moves(change: Estimate) -> str:
    return f"{points(change.value)} points ({points(change.low)} to {points(change.high)})"


def _ends(figure: Estimate) -> str:
    return "" if figure.is_exact else f" ({figure.low:.2f} to {figure.high:.2f})"
