"""Ask several classification APIs at once and learn, without labels, whom to trust.

The names below are the whole public interface. Submodules are internal.
"""

from aggregator._aggregator import Aggregator
from aggregator._blocking import BlockingAggregator
from aggregator._errors import AggregatorError, ConfigError, InputError, ReplyError, StateError
from aggregator._items import Item
from aggregator._meta_selection import Selection, meta_select
from aggregator._online import OnlineEnsemble
from aggregator._provider import Provider
from aggregator._results import Decision, Failure, FailureKind, Result, TooFewAnswersError
from aggregator._scorecard import DriftAlert, ProviderScore, Scorecard
from aggregator.ensemble.offline import Fit, combine
from aggregator.protocols.base import Protocol, register_protocol
from aggregator.storage.playback import read_recording
from aggregator.storage.recording import Recording

__all__ = [
    "Aggregator",
    "AggregatorError",
    "BlockingAggregator",
    "ConfigError",
    "Decision",
    "DriftAlert",
    "Failure",
    "FailureKind",
    "Fit",
    "InputError",
    "Item",
    "OnlineEnsemble",
    "Protocol",
    "Provider",
    "ProviderScore",
    "Recording",
    "ReplyError",
    "Result",
    "Scorecard",
    "Selection",
    "StateError",
    "TooFewAnswersError",
    "combine",
    "meta_select",
    "read_recording",
    "register_protocol",
]
