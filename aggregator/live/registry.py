"""The current providers, which may join and leave while items are under way."""

from collections.abc import Iterable, Mapping, Sequence

from aggregator._errors import ConfigError
from aggregator.client.handle import ProviderHandle
from aggregator.client.limiter import Pause
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings
from aggregator.privacy.filter import PrivacyFilter
from aggregator.routing.planner import Planner
from aggregator.routing.routes import Candidate
from aggregator.stream.stream import Stream


class ProviderRegistry:
    """Tells the model, the planner and the privacy filter of every change."""

    def __init__(
        self,
        settings: Settings,
        models: Mapping[str, Stream],
        planner: Planner,
        privacy_filter: PrivacyFilter,
    ) -> None:
        # Replaced, never changed, so an item in flight keeps the providers that it began with.
        self.handles: Mapping[str, ProviderHandle] = {}
        self.capacity = 0
        """The most items that any one provider can have in flight."""
        self._pauses: dict[str, Pause] = {}
        self._settings = settings
        self._models = models
        self._planner = planner
        self._privacy_filter = privacy_filter

    def add(self, providers: Iterable[Provider]) -> None:
        self.replace([*(handle.provider for handle in self.handles.values()), *providers])

    def replace(self, providers: Iterable[Provider]) -> list[ProviderHandle]:
        """Change nothing if any is wrong. Return the handles of those that have left."""
        settings, before, handles = self._settings, self.handles, dict[str, ProviderHandle]()
        for provider in providers:
            self._check(provider, [handle.provider for handle in handles.values()])
            known = before.get(provider.name)
            if known is None or known.provider != provider:
                known = ProviderHandle(provider, settings.task)
                if provider.account is not None:
                    known.health.pause = self._pauses.setdefault(provider.account, Pause())
            handles[provider.name] = known
            self._privacy_filter.prepare_for(provider)
        for question, model in self._models.items():  # Too many are refused before any change.
            model.enrol([name for name, handle in handles.items() if question in handle.covers])
        self._set_handles(handles)
        leaving = [handle for name, handle in before.items() if handles.get(name) is not handle]
        for call in [call for handle in leaving for call in handle.health.status.watched]:
            call.end(None)  # Or the removal of a hung provider would wait for it.
        return leaving

    def answering(self, question: str) -> dict[str, ProviderHandle]:
        return {name: each for name, each in self.handles.items() if question in each.covers}

    def _set_handles(self, handles: Mapping[str, ProviderHandle]) -> None:
        self.handles = handles
        self.capacity = max((handle.capacity for handle in handles.values()), default=0)
        for question, model in self._models.items():
            model.activate(answering := self.answering(question), exclusively=True)
            for name, handle in answering.items():
                model.describe(name, handle.covers[question], handle.provider.family)
            # With no weights, there would be nothing to decide with until the next refit.
            if not any(model.weights().values()):
                model.refit_if_due()
        candidates = [_as_candidate(handle) for handle in handles.values()]
        self._planner.set_candidates(candidates, lambda name: handles[name].pricing.per_call)

    def _check(self, provider: Provider, others: Sequence[Provider]) -> None:
        if self._settings.max_cost is not None and provider.price is None and provider.url:
            raise ConfigError(
                f"provider {provider.name!r} has no `price`, so max_cost can't be kept; "
                "give it one, or 0 if it is free"
            )
        cap = self._settings.max_providers
        if cap is not None and sum(each.required for each in [provider, *others]) > cap:
            raise ConfigError("more providers are `required` than max_providers allows; raise it")
        for other in others:
            if other.name == provider.name:
                raise ConfigError(
                    f"there is already a provider {provider.name!r}; remove it first, "
                    "or choose another name"
                )
            is_shared = provider.account and provider.account == other.account
            if is_shared and provider.rate_limit != other.rate_limit:
                raise ConfigError(
                    f"providers {other.name!r} and {provider.name!r} share the account "
                    f"{provider.account!r}; give them the same rate_limit"
                )


def _as_candidate(handle: ProviderHandle) -> Candidate:
    provider = handle.provider
    return Candidate(
        name=provider.name,
        is_self_hosted=provider.url is None if provider.local is None else provider.local,
        required=provider.required,
        questions=tuple(handle.covers),
    )
