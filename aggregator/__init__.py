"""Ask several classification APIs at once and learn, without labels, whom to trust.

The names below are the whole public interface. Submodules are internal. Each name is imported on
first use, so that a program loads only the parts that it needs.
"""

import importlib
import typing

if typing.TYPE_CHECKING:
    from aggregator._aggregator import Aggregator as Aggregator
    from aggregator._blocking import BlockingAggregator as BlockingAggregator
    from aggregator._by_distance import combine_by_distance as combine_by_distance
    from aggregator._domains import DomainStatistics as DomainStatistics
    from aggregator._domains import rank_domains as rank_domains
    from aggregator._errors import AggregatorError as AggregatorError
    from aggregator._errors import ConfigError as ConfigError
    from aggregator._errors import InputError as InputError
    from aggregator._errors import ReplyError as ReplyError
    from aggregator._errors import StateError as StateError
    from aggregator._items import Item as Item
    from aggregator._meta_selection import Selection as Selection
    from aggregator._meta_selection import meta_select as meta_select
    from aggregator._online import OnlineEnsemble as OnlineEnsemble
    from aggregator._provider import Provider as Provider
    from aggregator._ranking import rank_models as rank_models
    from aggregator._ranking import rank_providers as rank_providers
    from aggregator._results import BudgetError as BudgetError
    from aggregator._results import Decision as Decision
    from aggregator._results import Failure as Failure
    from aggregator._results import FailureKind as FailureKind
    from aggregator._results import Result as Result
    from aggregator._results import Spending as Spending
    from aggregator._results import TooFewAnswersError as TooFewAnswersError
    from aggregator._scorecard import DriftAlert as DriftAlert
    from aggregator._scorecard import ProviderScore as ProviderScore
    from aggregator._scorecard import Scorecard as Scorecard
    from aggregator.ensemble.offline import Fit as Fit
    from aggregator.ensemble.offline import combine as combine
    from aggregator.privacy.redaction import Redactor as Redactor
    from aggregator.protocols.base import Protocol as Protocol
    from aggregator.protocols.base import register_protocol as register_protocol
    from aggregator.selection.ranking import Ranking as Ranking
    from aggregator.storage.playback import read_recording as read_recording
    from aggregator.storage.recording import Recording as Recording

_NAMES_BY_MODULE = {
    "_aggregator": ["Aggregator"],
    "_blocking": ["BlockingAggregator"],
    "_by_distance": ["combine_by_distance"],
    "_domains": ["DomainStatistics", "rank_domains"],
    "_errors": ["AggregatorError", "ConfigError", "InputError", "ReplyError", "StateError"],
    "_items": ["Item"],
    "_meta_selection": ["Selection", "meta_select"],
    "_online": ["OnlineEnsemble"],
    "_provider": ["Provider"],
    "_ranking": ["rank_models", "rank_providers"],
    "_results": [
        "BudgetError",
        "Decision",
        "Failure",
        "FailureKind",
        "Result",
        "Spending",
        "TooFewAnswersError",
    ],
    "_scorecard": ["DriftAlert", "ProviderScore", "Scorecard"],
    "ensemble.offline": ["Fit", "combine"],
    "privacy.redaction": ["Redactor"],
    "protocols.base": ["Protocol", "register_protocol"],
    "selection.ranking": ["Ranking"],
    "storage.playback": ["read_recording"],
    "storage.recording": ["Recording"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not typing.TYPE_CHECKING:  # A type checker would take any misspelt name for a real one.
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'aggregator' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"aggregator.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
