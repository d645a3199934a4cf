"""Three classes of points, and classifiers for them."""

import numpy as np

from aggregator import Provider

CLASSES = ["a", "b", "c"]
CENTRES = 3 * np.eye(3, 4)


def blobs(count, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    columns = rng.permutation(count) % 3
    points = CENTRES[columns] + noise * rng.normal(size=(count, 4))
    return points, [CLASSES[column] for column in columns]


def good(points):
    odds = np.exp(3 * np.asarray(points)[..., :3])
    return odds / odds.sum(axis=-1, keepdims=True)


def muddled(points):
    """As confident as `good`, so entropy can't tell them apart, but it swaps two classes."""
    return good(points)[..., [1, 0, 2]]


def provider(name, function=good, **settings):
    return Provider(name=name, batch_function=function, batch_size=32, **settings)


def doubled(items):
    return 2 * np.asarray(items)


def letters(texts):
    return [[text.count(letter) for letter in "abc"] for text in texts]


def by_letters(texts):
    return good(letters(texts))
