"""Domains known only by the mean and covariance of their features, and TETOT from those."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from aggregator._errors import ConfigError, InputError, StateError
from aggregator._validation import Validated, check_names
from aggregator.encoders import EncoderSpec, make_encoder
from aggregator.ensemble.answers import Floats
from aggregator.storage.array_file import ArrayFormat
from aggregator.storage.old_arrays import upgrade_statistics
from aggregator.transfer.comparison import Ranking, best_first
from aggregator.transfer.encoding import (
    LARGEST_FEATURE,
    check_encoders,
    check_name,
    check_widths,
    encode_in_batches,
    name_of,
)
from aggregator.transfer.sampling import Seed, draw
from aggregator.transfer.transport import covariance_factor, gaussian_distance

SUMMARY_SIZE = 2000
_MOST_FEATURES = 4096
STATISTICS_FILE = ArrayFormat(
    name="smee-aggregator statistics",
    version=2,
    what="statistics file",
    advice="`aggregator statistics` makes one",
    is_compressed=True,
    most_bytes=8 * _MOST_FEATURES**2 + 2**20,  # These files come from strangers.
    upgrade=upgrade_statistics,
)


class _Sampling(Validated):
    sample_size: Annotated[int, Field(ge=2, le=20_000, strict=True)]
    seed: Seed


@dataclass(frozen=True, eq=False, kw_only=True)
class DomainStatistics:
    """What a provider can publish about its training data in place of samples."""

    encoder_name: str
    """The name of the encoder. Only statistics with the same name can be compared."""
    count: int
    """The number of items that were summarised."""
    mean: Floats = field(repr=False)
    """The mean of the features."""
    covariance: Floats = field(repr=False)
    """The covariance of the features. It may be singular."""

    def __post_init__(self) -> None:
        check_names([self.encoder_name], "encoder_name")
        if not isinstance(self.count, Integral) or self.count < 2:
            raise InputError("statistics need at least two items; give more")
        mean = _frozen(self.mean, "mean", LARGEST_FEATURE)
        covariance = _frozen(self.covariance, "covariance", 4 * LARGEST_FEATURE**2)
        if mean.ndim != 1 or covariance.shape != 2 * mean.shape or not mean.size:
            raise InputError(
                "mean and covariance must be shaped (features,) and (features, features), "
                f"not {mean.shape} and {covariance.shape}"
            )
        _check_width(len(mean), "mean")
        is_symmetric = np.abs(covariance - covariance.T).max() <= 1e-5 * np.abs(covariance).max()
        if not is_symmetric or covariance.diagonal().min() < 0:
            raise InputError("covariance must be symmetric, with no negative variance")
        object.__setattr__(self, "mean", mean)
        object.__setattr__(self, "covariance", covariance)

    @classmethod
    def from_items(
        cls,
        items: Iterable[Any],
        *,
        encoder: EncoderSpec = None,
        encoder_name: str | None = None,
        sample_size: int = SUMMARY_SIZE,
        seed: int = 0,
    ) -> "DomainStatistics":
        """Summarise a seeded sample of `items`. A function as `encoder` needs an `encoder_name`."""
        return summarise_domain(items, "the domain", encoder, encoder_name, sample_size, seed)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a file that `save` wrote."""
        with STATISTICS_FILE.reading(Path(path)) as (_, arrays):
            name, count = arrays["encoder_name"].item(), arrays["count"].item()
            mean, covariance = arrays["mean"], arrays["covariance"]
        try:
            return cls(encoder_name=name, count=count, mean=mean, covariance=covariance)
        except (ConfigError, InputError) as error:
            raise StateError(f"{path} is not a usable statistics file: {error}") from None

    def save(self, path: str | PathLike[str]) -> None:
        """Write an `.npz` file atomically. Only a statistics file is ever overwritten."""
        target = Path(path)
        with STATISTICS_FILE.explaining_failure(target):
            if target.exists() and not STATISTICS_FILE.recognises(target):
                raise StateError(f"{path} exists and is not a statistics file; name another")
        STATISTICS_FILE.write(target, {}, asdict(self))

    @cached_property
    def _factor(self) -> Floats:
        return covariance_factor(self.covariance)


def summarise_domain(
    items: Iterable[Any],
    place: str,
    encoder: EncoderSpec,
    encoder_name: str | None,
    sample_size: int = SUMMARY_SIZE,
    seed: int = 0,
) -> DomainStatistics:
    """`place` is what messages call the items."""
    _Sampling(sample_size=sample_size, seed=seed)
    check_name(encoder, encoder_name)
    encoder = make_encoder(encoder)
    sample = draw(items, sample_size, seed, place).items
    if len(sample) < 2:
        raise InputError(f"{place} has one item, and statistics need at least two items; give more")
    batches = []
    for batch in encode_in_batches(sample, encoder, place):
        _check_width(batch.shape[1], place)
        batches.append(batch)
    features = np.concatenate(batches)
    mean = features.mean(axis=0)
    features -= mean
    return DomainStatistics(
        encoder_name=encoder_name or name_of(encoder, sample[0]),
        count=len(sample),
        mean=mean,
        covariance=features.T @ features / (len(sample) - 1),
    )


def rank_domains(domains: Mapping[str, DomainStatistics], *, against: DomainStatistics) -> Ranking:
    """Rank domains by their 2-Wasserstein distance from another, taking each as a Gaussian.

    The distance is symmetric: rank sources against a target, or targets against a source.
    """
    if not isinstance(domains, Mapping) or not domains:
        raise InputError("domains must be {name: DomainStatistics}, with at least one entry")
    check_names(list(domains), "the names in domains")
    check_alike({"the domain to compare with": against} | {repr(n): d for n, d in domains.items()})
    scores = {
        name: gaussian_distance(domain.mean - against.mean, domain._factor, against._factor)  # noqa: SLF001
        for name, domain in domains.items()
    }
    return Ranking(scores=best_first(scores))


def check_alike(domains: Mapping[str, DomainStatistics]) -> None:
    """Refuse statistics, keyed by what to call them, that don't share one feature space."""
    first_place, first = next(iter(domains.items()))
    for place, domain in domains.items():
        if not isinstance(domain, DomainStatistics):
            raise InputError(
                f"{place} must be a DomainStatistics, not a {type(domain).__name__}; "
                "use DomainStatistics.from_items or DomainStatistics.load"
            )
        check_encoders(first_place, first.encoder_name, place, domain.encoder_name)
        check_widths(first_place, len(first.mean), place, len(domain.mean))


def _check_width(width: int, place: str) -> None:
    if width > _MOST_FEATURES:
        raise InputError(
            f"{place} has {width} features, and statistics hold at most {_MOST_FEATURES}; "
            "give an encoder that returns fewer"
        )


def _frozen(values: Any, what: str, largest: float) -> Floats:
    try:
        array = np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{what} must be an array of numbers") from None
    if not (np.abs(array) < largest).all():
        raise InputError(f"{what} holds NaN, infinity or a number past {largest:g}")
    array.flags.writeable = False
    return array
