"""Put the parts together, in the same way for the library, file jobs, `check` and the service."""

from contextlib import ExitStack

import httpx

from aggregator._errors import ConfigError
from aggregator._results import LOCAL_MODEL
from aggregator.backends.base import Backend
from aggregator.backends.file import FileBackend
from aggregator.backends.redis.backend import RedisBackend
from aggregator.backends.redis.limits import RedisLimitsBackend
from aggregator.client.asking import providers_by_question
from aggregator.client.limiter import Limiter
from aggregator.config.prompt import for_reviewers
from aggregator.config.redis_address import RedisAddress
from aggregator.config.settings import Settings
from aggregator.live.engine import Engine
from aggregator.live.fetcher import Fetcher
from aggregator.live.learner import Learner, OnDrift
from aggregator.live.local_first import LocalFirst, local_parts
from aggregator.live.recorded_labels import RecordedLabels
from aggregator.local.stream import LocalStream
from aggregator.privacy.redaction import Redactor
from aggregator.storage.recorder import Recorder


def build_engine(
    settings: Settings,
    *,
    keeps_learning: bool = True,
    redactor: Redactor | None = None,
    on_drift: OnDrift | None = None,
    transport: httpx.AsyncBaseTransport | None = None,
    lender: Engine | None = None,
) -> Engine:
    """Unless it `keeps_learning`, it leaves `record` alone, and `state` but for Redis's limits.

    A job in a user's program shares the transport, limits and privacy filter of its `lender`.
    """
    if not isinstance(transport, httpx.AsyncBaseTransport | None):
        raise ConfigError(
            f"transport must be an httpx.AsyncBaseTransport, not a {type(transport).__name__}"
        )
    backend = _Borrowed(settings, lender) if lender else _backend(settings, keeps_learning)
    learners = {name: Learner(model, on_drift, name) for name, model in backend.models.items()}
    fetcher = Fetcher(settings, backend.models, redactor, lender.fetcher if lender else None)
    providers_by_question(settings.providers, settings.task)
    engine = Engine(
        settings, backend, learners, fetcher, None, lender.transport if lender else transport
    )
    if keeps_learning and settings.local_model is not None:
        parts, names = local_parts(settings, settings.local_model_file), fetcher.registry.handles
        stream = LocalStream(settings.local_model, settings.task, backend.models, *parts, names)
        engine.local = LocalFirst(settings, stream, fetcher)
        for model in backend.models.values():
            model.enrol([LOCAL_MODEL])  # It gets no weight, but true labels may name its answers.
    with ExitStack() as on_error:  # Files come last, so that a wrong setting leaves none behind.
        on_error.callback(engine.close_files)
        fetcher.open_files()
        for model in backend.models.values():
            model.state.seen.is_lasting = settings.has_lasting_key
        if keeps_learning and settings.record is not None:
            engine.store = Recorder(settings.record, settings.task)
            engine.store.set_stream_task(for_reviewers(backend.task, settings.providers))
            engine.describe_providers()
            engine.store.flush()
            engine.recorded_labels = RecordedLabels(engine.store, backend)
        on_error.pop_all()
    fetcher.planner.plan_if_due()  # Saved state saves calls from the first item.
    return engine


class _Borrowed(Backend):
    def __init__(self, settings: Settings, lender: Engine) -> None:
        super().__init__(settings)
        self.budget, self._lender = lender.backend.budget, lender

    def limiter(self, name: str, rate: float) -> Limiter:
        return self._lender.session().limiter(name, rate)


def _backend(settings: Settings, keeps_learning: bool) -> Backend:
    place = settings.state
    if not isinstance(place, RedisAddress):
        return FileBackend(settings, place) if place and keeps_learning else Backend(settings)
    if keeps_learning:
        return RedisBackend(settings, place)
    if settings.has_budget or any(provider.rate_limit for provider in settings.providers):
        return RedisLimitsBackend(settings, place)
    return Backend(settings)
