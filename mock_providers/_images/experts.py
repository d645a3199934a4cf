"""Trained heads, and the `.npz` file that holds them."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mock_providers._errors import MockProvidersError
from mock_providers._images.encoder import Features

FORMAT, VERSION = "smee-aggregator image experts", 1


@dataclass(frozen=True)
class Heads:
    """One domain's linear classifiers, which know only its own classes."""

    labels: list[str]
    weight: Features  # (heads, features, labels)
    bias: Features  # (heads, labels)


@dataclass(frozen=True)
class Experts:
    encoder: str
    domains: dict[str, Heads]
    features: dict[str, Features] = field(repr=False)
    """By the digest of each training image, so that none is encoded twice."""

    def names(self, domain: str) -> list[str]:
        return [f"{domain}-{head}" for head in range(len(self.domains[domain].weight))]


def check_writable(path: Path) -> None:
    """Training is slow, so this is asked before it as well as after."""
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise _unwritable(path, error) from None
    if path.exists() and _header(path) is None:
        raise MockProvidersError(f"{path} holds something other than experts. Name another file.")


def save(experts: Experts, path: Path) -> None:
    check_writable(path)
    labels = {name: heads.labels for name, heads in experts.domains.items()}
    header = {"format": FORMAT, "version": VERSION, "encoder": experts.encoder, "labels": labels}
    arrays: dict[str, Any] = {
        "header": json.dumps(header),
        "digests": np.array(list(experts.features), dtype="S"),
        "features": np.array(list(experts.features.values())),
    }
    for name, heads in experts.domains.items():
        arrays |= {f"{name}.weight": heads.weight, f"{name}.bias": heads.bias}
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch) / "experts.npz"
            np.savez(draft, **arrays)
            draft.chmod(0o600)
            draft.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from None


def load(path: Path) -> Experts:
    unusable = MockProvidersError(
        f"{path} is missing, damaged or not a file of experts. "
        "`mock-providers train FOLDER` writes one, and --experts names it."
    )
    if (header := _header(path)) is None:
        raise unusable
    if header.get("version") != VERSION:
        raise MockProvidersError(f"{path} is from another release. Train the experts again.")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            domains = {
                name: Heads(labels, archive[f"{name}.weight"], archive[f"{name}.bias"])
                for name, labels in header["labels"].items()
            }
            digests = archive["digests"].astype(str).tolist()
            features = dict(zip(digests, archive["features"], strict=True))
            return Experts(header["encoder"], domains, features)
    except Exception:  # Damage surfaces from zipfile or numpy, as many types.
        raise unusable from None


def _header(path: Path) -> dict[str, Any] | None:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            header: dict[str, Any] = json.loads(archive["header"].item())
        return header if header["format"] == FORMAT else None
    except Exception:
        return None


def _unwritable(path: Path, error: OSError) -> MockProvidersError:
    return MockProvidersError(f"Cannot write {path}: {error.strerror}. Choose another path.")
