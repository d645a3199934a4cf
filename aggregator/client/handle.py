"""A provider made ready to ask: checked against the classes, with its key read."""

import logging
from itertools import compress

import httpx

from aggregator._errors import ConfigError
from aggregator.client.asking import ProviderConfigError, asking
from aggregator.client.credentials import Address
from aggregator.client.endpoints import FunctionEndpoint, HttpEndpoint, is_async
from aggregator.client.health import Health
from aggregator.client.pricing import Pricing
from aggregator.config.provider import Provider
from aggregator.config.setup import setup_of
from aggregator.config.task import Task
from aggregator.ensemble.answers import Floats
from aggregator.protocols.base import Protocol
from aggregator.protocols.prompting import Prompted
from aggregator.protocols.reported import ReportedVersions

DEFAULT_CONCURRENCY = 16

_log = logging.getLogger("aggregator")


class ProviderHandle:
    """Belongs to no event loop, so a provider's health outlasts any one `asyncio.run`."""

    def __init__(self, provider: Provider, task: Task) -> None:
        self.provider, self.name = provider, provider.name
        # A plain function may not be safe in several threads at once.
        is_threaded = provider.url is None and not is_async(
            provider.function or provider.batch_function
        )
        self.concurrency = provider.concurrency or (1 if is_threaded else DEFAULT_CONCURRENCY)
        self.health = Health(provider, self.concurrency)
        self.capacity = self.concurrency * provider.batch_size
        """The most items that it can have in flight."""
        self.protocol, self.aligner, self.covers = asking(provider, task)
        self._known = {
            name: (list(compress(task.by_name[name].classes, mask)), mask.tolist())
            for name, mask in self.covers.items()
        }
        self.adaptations: list[str | None] = []
        """How replies have changed the `protocol`: a parameter left out, or None for more room."""
        self.address = None
        try:
            if self.protocol is not None:
                self.address = Address(provider, self.protocol)
            self.pricing = Pricing(provider, self.protocol, self.aligner.labels)
        except ConfigError as error:
            raise ProviderConfigError(provider.name, str(error)) from None
        self.secrets = self.address.secrets if self.address else []
        self.setup = setup_of(provider, self.protocol, self.aligner.labels)
        self.versions = ReportedVersions(self.setup.model, self.secrets)

    def by_class(self, question: str, vector: Floats) -> dict[str, float]:
        """Return its answer to one question, for the classes that it knows."""
        classes, is_known = self._known[question]
        return dict(zip(classes, compress(vector.tolist(), is_known), strict=True))

    def make_room(self, used: Protocol | None) -> bool:
        """A reply was cut off under the options `used`. Say whether to ask again."""
        roomier = used.with_more_room(self.aligner.labels) if isinstance(used, Prompted) else None
        news = "had a reply cut off, so its token limit has been raised"
        return self._adapt(used, roomier, None, news)

    def do_without(self, parameter: str, used: Protocol | None) -> bool:
        """A parameter of the options `used` was refused. Say whether to ask again."""
        plainer = used.without(parameter) if isinstance(used, Prompted) else None
        news = f"refused `{parameter}`, so that is now left out of its requests"
        return self._adapt(used, plainer, parameter, news)

    def open_endpoint(
        self, transport: httpx.AsyncBaseTransport | None
    ) -> HttpEndpoint | FunctionEndpoint:
        if self.address is None:
            return FunctionEndpoint(self.provider, self.concurrency)
        limit = self.provider.max_reply_bytes
        return HttpEndpoint(self.address, self.aligner.labels, limit, transport)

    def _adapt(
        self, used: Protocol | None, better: Protocol | None, step: str | None, news: str
    ) -> bool:
        if better is not None and used is self.protocol:  # Another call may have been first.
            _log.warning("Provider %r %s", self.name, news)
            self.protocol = better
            self.adaptations.append(step)
            self.pricing.measure(better)
            self.setup = setup_of(self.provider, better, self.aligner.labels)
        return better is not None
