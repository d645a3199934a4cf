"""The current providers, which may join and leave while items are under way."""

from collections.abc import Iterable, Mapping, Sequence

from aggregator._config import Settings
from aggregator._errors import ConfigError
from aggregator._provider import Provider
from aggregator._validation import suggest
from aggregator.client.peer import Peer
from aggregator.ensemble.stream import Stream
from aggregator.privacy.gate import Gate
from aggregator.selection.planner import Planner
from aggregator.selection.routes import Candidate


class Roster:
    """Tells the stream, the planner and the gate of every change."""

    def __init__(self, settings: Settings, stream: Stream, planner: Planner, gate: Gate) -> None:
        # Replaced, never changed, so an item in flight keeps the providers that it began with.
        self.peers: Mapping[str, Peer] = {}
        self.capacity = 0
        """The most items that any one provider can have in flight."""
        self._settings = settings
        self._stream = stream
        self._planner = planner
        self._gate = gate

    def admit(self, providers: Iterable[Provider]) -> None:
        self.replace([*(peer.provider for peer in self.peers.values()), *providers])

    def replace(self, providers: Iterable[Provider]) -> list[Peer]:
        """Change nothing if any is wrong. Return the peers that have left."""
        before, peers = self.peers, dict[str, Peer]()
        for provider in providers:
            self._check(provider, [peer.provider for peer in peers.values()])
            known = before.get(provider.name)
            is_same = known is not None and known.provider == provider
            peers[provider.name] = (
                known if known and is_same else Peer(provider, self._settings.classes)
            )
            self._gate.prepare_for(provider)
        self._set_peers(peers)
        return [peer for name, peer in before.items() if peers.get(name) is not peer]

    def dismiss(self, name: str) -> Peer:
        if name not in self.peers:
            raise ConfigError(f"there is no provider {name!r}; {suggest(name, self.peers)}")
        leaving = self.peers[name]
        self._set_peers({key: peer for key, peer in self.peers.items() if peer is not leaving})
        return leaving

    def _set_peers(self, peers: Mapping[str, Peer]) -> None:
        self.peers, stream = peers, self._stream
        self.capacity = max(
            (peer.concurrency * peer.provider.batch_size for peer in peers.values()), default=0
        )
        stream.activate(peers, exclusively=True)
        for name, peer in peers.items():
            stream.describe(name, peer.aligner.covers, peer.provider.family)
        if not any(stream.weights().values()):  # There would be nothing to decide with meanwhile.
            stream.refit_if_due()
        providers = [peer.provider for peer in peers.values()]
        self._planner.set_candidates(
            [
                Candidate(
                    p.name, p.price, p.url is None if p.local is None else p.local, p.required
                )
                for p in providers
            ]
        )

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
