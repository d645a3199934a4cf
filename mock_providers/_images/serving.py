"""The image experts as models for the server. They share one encoder."""

import threading
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mock_providers._images import experts as storage
from mock_providers._images.encoder import Features, load_encoder
from mock_providers._images.pictures import digest_of
from mock_providers._model import Model

LOADER = f"{__name__}:image_experts"
# Every head is asked about the same image at about the same time.
RECENT_IMAGES = 256


def image_experts(path: str, *, expect_new_images: bool) -> dict[str, Model]:
    experts = storage.load(Path(path))
    encoder, one_at_a_time = cache(partial(load_encoder, experts.encoder)), threading.Lock()
    if expect_new_images:  # Loading would outlast the first request's deadline.
        encoder()

    @lru_cache(RECENT_IMAGES)
    def encode(content: bytes) -> Features:
        row: Features = encoder()([content])[0]
        return row

    def features_of(content: Any) -> Features:
        if not isinstance(content, bytes):
            raise ValueError('Each input must be an image file\'s bytes, as {"b64": ...}.')
        if (known := experts.features.get(digest_of(content))) is not None:
            return known
        with one_at_a_time:
            return encode(content)

    def predict(weight: Features, bias: Features, inputs: list[Any]) -> NDArray[np.float64]:
        logits = np.array([*map(features_of, inputs)], dtype=np.float64) @ weight + bias
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities: NDArray[np.float64] = odds / odds.sum(axis=1, keepdims=True)
        return probabilities

    return {
        name: Model(partial(predict, weight, bias), heads.labels)
        for domain, heads in experts.domains.items()
        for name, weight, bias in zip(experts.names(domain), heads.weight, heads.bias, strict=True)
    }
