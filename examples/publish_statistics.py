"""Providers publish a mean and a covariance, and you rank their domains with no call to them."""

import tempfile
from pathlib import Path

import numpy as np

import mock_providers
from aggregator import DomainStatistics, rank_domains


def ink_by_block(images):
    """Any function from a list of items to feature vectors will do, if everyone uses the same."""
    return np.reshape(images, (-1, 8, 2, 8, 2)).mean(axis=(2, 4)) / 255


def summarise(images):
    return DomainStatistics.from_items(images, encoder=ink_by_block, encoder_name="ink-8x8-v1")


digits = mock_providers.load_digits()
mine = digits.pop("mfeat").images

with tempfile.TemporaryDirectory() as folder:
    for domain, data in digits.items():  # Each provider does this.
        summarise(data.images).save(Path(folder, f"{domain}.npz"))

    published = {path.stem: DomainStatistics.load(path) for path in Path(folder).iterdir()}

for domain, distance in rank_domains(published, against=summarise(mine)).scores.items():
    print(f"{domain:10} {distance:.3f}")
