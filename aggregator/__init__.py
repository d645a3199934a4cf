"""Ask several classification APIs at once and learn, without labels, whom to trust.

The names below are the whole public interface. Submodules are internal.
"""

from aggregator._aggregator import Aggregator
from aggregator._blocking import BlockingAggregator
from aggregator._by_distance import combine_by_distance
from aggregator._domains import DomainStatistics, rank_domains
from aggregator._errors import AggregatorError, ConfigError, InputError, ReplyError, StateError
from aggregator._items import Item
from aggregator._meta_selection import Selection, meta_select
from aggregator._online import OnlineEnsemble
from aggregator._provider import Provider
from aggregator._ranking import rank_models, rank_providers
from aggregator._results import (
    BudgetError,
    Decision,
    Failure,
    FailureKind,
    Result,
    Spending,
    TooFewAnswersError,
)
from aggregator._scorecard import DriftAlert, ProviderScore, Scorecard
from aggregator.ensemble.offline import Fit, combine
from aggregator.privacy.redaction import Redactor
from aggregator.protocols.base import Protocol, register_protocol
from aggregator.selection.ranking import Ranking
from aggregator.storage.playback import read_recording
from aggregator.storage.recording import Recording

__all__ = [
    "Aggregator",
    "AggregatorError",
    "BlockingAggregator",
    "BudgetError",
    "ConfigError",
    "Decision",
    "DomainStatistics",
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
    "Ranking",
    "Recording",
    "Redactor",
    "ReplyError",
    "Result",
    "Scorecard",
    "Selection",
    "Spending",
    "StateError",
    "TooFewAnswersError",
    "combine",
    "combine_by_distance",
    "meta_select",
    "rank_domains",
    "rank_models",
    "rank_providers",
    "read_recording",
    "register_protocol",
]
