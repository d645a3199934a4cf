"""Counts and true labels as Redis holds them."""

import hashlib
import io
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aggregator._validation import check_classes, check_names
from aggregator.ensemble.class_changes import Renames
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.labels import TrueLabel
from aggregator.storage.array_file import with_prefix
from aggregator.stream.by_name import read_answers
from aggregator.stream.named_counts import NamedCounts


def encode_label(label: TrueLabel, classes: Sequence[str]) -> bytes:
    answers = {
        name: {classes[k]: float(vector[k]) for k in vector.nonzero()[0]}
        for name, vector in zip(label.providers, label.vectors, strict=True)
    }
    about = [label.ticket, label.time, label.served]
    return json.dumps([answers, label.label, label.is_random, *about]).encode()


def decode_labels(
    contents: list[bytes], classes: Sequence[str], renames: Renames
) -> list[TrueLabel]:
    """Raise `TypeError` or `ValueError` for damage."""
    labels, n_seen = [], Counter[bytes]()
    for content in contents:
        answers, label, is_random, *rest = json.loads(content)
        n_seen[content] += 1
        # Version 1 had no tickets. Make one up, which every replica makes alike.
        made_up = f"{hashlib.sha256(content).hexdigest()[:16]}-{n_seen[content]}"
        ticket, time, served = rest or (made_up, 0, None)
        label = classes[classes.index(renames.get(label, label))]
        for shares in answers.values() if renames else ():
            for old in shares.keys() & renames:
                shares[renames[old]] = shares.get(renames[old], 0) + shares.pop(old)
        vectors = read_answers(answers, classes)
        decoded = TrueLabel.of(str(ticket), float(time), label, is_random, vectors)
        labels.append(replace(decoded, served=served and renames.get(str(served), str(served))))
    return labels


def encode_named_counts(named: NamedCounts) -> bytes:
    header = {
        "classes": named.classes,
        "coding": named.coding,
        "providers": named.providers,
        "n_items": named.n_items,
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for position, counts in enumerate(named.counts):
        arrays |= with_prefix(f"{position}.", vars(counts))
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def decode_named_counts(content: bytes) -> NamedCounts:
    """Raise any kind of error for damage."""
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        header = json.loads(archive["header"].tobytes())
        counts = tuple(
            PairCounts(
                **{name: archive[f"{position}.{name}"] for name in ("both", "voted", "shared")},
                items=float(archive[f"{position}.items"]),
            )
            for position in range(2 if header["coding"] else 1)
        )
    classes, providers = check_classes(header["classes"]), check_names(header["providers"], "")
    for each in counts:
        tables = (each.both, each.voted, each.shared)
        if any(t.shape[-2:] != (len(providers),) * 2 or not np.isfinite(t).all() for t in tables):
            raise ValueError("the arrays don't fit together")
    return NamedCounts(classes, header["coding"], providers, int(header["n_items"]), counts)
