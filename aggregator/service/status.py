"""How the service is doing now. The page, `/metrics` and `/health` all show this one reading."""

import time
from dataclasses import dataclass
from enum import StrEnum

from aggregator._results import Failure, Spending
from aggregator.backends.redis.backend import RedisBackend
from aggregator.client.handle import ProviderHandle
from aggregator.client.status import State, is_about_item
from aggregator.live.engine import Engine
from aggregator.report.data import Live, Status


class Verdict(StrEnum):
    OK = "ok"
    DEGRADED = "degraded"
    """Some providers are in trouble, but enough others remain."""
    FAILING = "failing"
    BUDGET = "budget"


@dataclass(frozen=True, kw_only=True)
class ProviderNow(Status):
    """It has a `cause` only while it is failing or down."""

    last_failure: Failure | None
    failed_share: float | None
    latency_p95: float | None


@dataclass(frozen=True, kw_only=True)
class Limit:
    setting: str
    used: float
    most: float


@dataclass(frozen=True, kw_only=True)
class ServiceNow(Live):
    rows: dict[str, ProviderNow]
    """The `providers`, with all that the status table shows."""
    verdict: Verdict
    are_items_suspect: bool
    """Every provider replies, but none can answer the latest items."""
    short_questions: list[str]
    """Those for which too few providers remain."""
    budget_problem: str | None
    limits: list[Limit]
    is_replica: bool


def read_status(engine: Engine, figures_time: float = 0) -> ServiceNow:
    handles, budget = engine.fetcher.registry.handles, engine.backend.budget
    rows = {name: _provider_now(engine, handle) for name, handle in handles.items()}
    causes = {name: row.cause for name, row in rows.items() if row.cause}
    short = [name for name in engine.learners if _is_short(engine, name, set(causes))]
    budget_problem = budget.problem(_cheapest_item(engine))
    if budget_problem:
        verdict = Verdict.BUDGET
    elif short:
        verdict = Verdict.FAILING
    elif causes or any(row.state == State.SILENT for row in rows.values()):
        verdict = Verdict.DEGRADED
    else:
        verdict = Verdict.OK
    settings, used = engine.settings, budget.used
    limits = [
        ("max_calls", used.calls, settings.max_calls),
        ("max_cost", used.cost, settings.max_cost),
    ]
    return ServiceNow(
        time=time.time(),
        figures_time=figures_time,
        providers=dict(rows),
        rows=rows,
        verdict=verdict,
        are_items_suspect=len(rows) > 1 and sum(map(is_about_item, causes.values())) == len(rows),
        short_questions=short,
        budget_problem=budget_problem,
        limits=[Limit(setting=s, used=x, most=most) for s, x, most in limits if most is not None],
        is_replica=isinstance(engine.backend, RedisBackend),
    )


def _provider_now(engine: Engine, handle: ProviderHandle) -> ProviderNow:
    status = handle.health.status
    state = status.state
    return ProviderNow(
        state=state,
        since=None if state is State.SILENT else status.since,
        cause=status.last_failure if state in (State.FAILING, State.DOWN) else None,
        last_failure=status.last_failure,
        failed_share=None if state is State.SILENT else status.failed_share,
        latency=status.latency(50),
        latency_p95=status.latency(95),
        drift=engine.alerts().get(handle.name),
    )


def _is_short(engine: Engine, question: str, failing: set[str]) -> bool:
    handles = engine.fetcher.registry.answering(question)
    n_required = sum(handles[name].provider.required for name in failing & handles.keys())
    n_sound = len(handles.keys() - failing)
    return not engine.settings.task.by_name[question].has_enough(n_sound, n_required)


def _cheapest_item(engine: Engine) -> Spending:
    """An item's calls are reserved together, so a remainder too small for them is of no use."""
    settings, handles = engine.settings, list(engine.fetcher.registry.handles.values())
    # An item goes on without a failing provider for which there is no room.
    needed = [each for each in handles if not each.health.n_lost] or handles
    prices = sorted(each.pricing.known or 0 for each in needed)
    prices = prices[: 1 if settings.frugal else settings.max_providers]
    return Spending(calls=len(prices), cost=sum(prices))
