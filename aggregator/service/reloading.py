"""Read the configuration file again, and take its providers if nothing else has changed."""

import asyncio
import logging
from pathlib import Path

from aggregator._errors import AggregatorError, ConfigError
from aggregator.config.settings import Settings, read_settings
from aggregator.live.engine import Engine
from aggregator.service.errors import Refusal
from aggregator.service.metrics import Metrics

NO_PROVIDERS = "there are no providers; add a [[providers]] table"

_log = logging.getLogger("aggregator")


class Reloader:
    def __init__(self, engine: Engine, config: Path, metrics: Metrics) -> None:
        self._engine, self._config, self._metrics = engine, config, metrics
        self._turn = asyncio.Lock()

    async def reload(self) -> list[str]:
        """Return the providers' names."""
        async with self._turn:
            try:
                settings = await asyncio.to_thread(self._read)
                await self._engine.replace_providers(settings.providers)
            except AggregatorError as error:
                message = f"{self._config.name} was not reloaded, and nothing has changed: {error}"
                self._metrics.reloads.labels("refused").inc()
                _log.error("%s", message)
                raise Refusal(409, "bad_config", message) from None
        names = [provider.name for provider in settings.providers]
        self._metrics.reloads.labels("applied").inc()
        _log.info("Reloaded %s. The providers are %s", self._config.name, names)
        return names

    def _read(self) -> Settings:
        used = {name: each.stream.state.learning for name, each in self._engine.learners.items()}
        settings = read_settings(self._config).keeping_method(used)
        running = self._engine.settings.keeping_method(used).by_name()
        changed = [
            f"`{name}`"
            for name, value in settings.by_name().items()
            if name != "providers" and value != running[name]
        ]
        if changed:
            raise ConfigError(f"changing {', '.join(changed)} needs a restart")
        if not settings.providers:  # The file may be only half written.
            raise ConfigError(NO_PROVIDERS)
        return settings
