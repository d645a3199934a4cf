"""Encode a domain's items in batches, and keep different encoders' features apart."""

from collections.abc import Iterable, Iterator
from typing import Any

from aggregator._errors import ConfigError, InputError
from aggregator.encoders import Encoder, EncoderSpec
from aggregator.encoders.base import as_features, data_of
from aggregator.encoders.batches import in_batches
from aggregator.encoders.default import DefaultEncoder, is_numeric
from aggregator.ensemble.answers import Floats

RAW = "raw"
BATCH_SIZE = 64
# Squares of features are summed, and must not overflow.
LARGEST_FEATURE = 1e100


def check_name(spec: EncoderSpec, name: str | None) -> None:
    """A function's own name won't do: two parties' `encode` need not be the same."""
    is_function = callable(spec) and not isinstance(spec, Encoder)
    if (is_function or name is not None) and not (isinstance(name, str) and name.strip()):
        raise ConfigError(
            "encoder_name must name the encoder, such as 'microsoft/resnet-50', "
            "so that features from different encoders are never compared"
        )


def name_of(encoder: Encoder, item: Any) -> str:
    """Name the features that `encoder` gives to items like this one."""
    is_raw = isinstance(encoder, DefaultEncoder) and is_numeric(data_of(item))
    return RAW if is_raw else encoder.name


def encode_in_batches(items: Iterable[Any], encoder: Encoder, place: str) -> Iterator[Floats]:
    """Features keep their 64 bits here, where calling the encoder would round them to 32."""

    def encode_batch(batch: list[Any]) -> Floats:
        try:
            values = encoder.encode(batch)
        except InputError as error:
            raise InputError(f"in {place}, {error}") from None
        return as_features(values, len(batch), place, LARGEST_FEATURE)

    return in_batches(map(data_of, items), encode_batch, BATCH_SIZE, place)


def check_encoders(first: str, first_encoder: str, second: str, second_encoder: str) -> None:
    if first_encoder != second_encoder:
        raise InputError(
            f"the encoder is {first_encoder!r} for {first} but {second_encoder!r} for {second}; "
            "use one encoder, under one name, for both"
        )


def check_widths(first: str, first_width: int, second: str, second_width: int) -> None:
    if first_width != second_width:
        raise InputError(
            f"{first} has {first_width} features an item and {second} has {second_width}; "
            "give both in the same form, through the same encoder"
        )
