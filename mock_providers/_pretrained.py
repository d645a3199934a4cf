"""Text classifiers from `transformers`, which is imported only when one is loaded."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike, fspath
from typing import Any

from mock_providers._errors import MockProvidersError, require_extra
from mock_providers._model import Model


def load_pretrained(
    source: str | PathLike[str], *, candidate_labels: Sequence[str] | None = None
) -> Model:
    """Load a `transformers` text classifier, for a function that `serve(models=...)` names.

    Args:
        source: A model's name on the Hugging Face Hub, which is downloaded once, or a folder.
        candidate_labels: Use an entailment model for zero-shot classification, with these labels
            unless a request names others.
    """
    if candidate_labels is not None and (isinstance(candidate_labels, str) or not candidate_labels):
        raise MockProvidersError("candidate_labels must be a list of labels, or left out.")
    require_extra("torch", "transformers", extra="pretrained")
    from transformers import pipeline

    try:
        if candidate_labels:
            entailment = pipeline("zero-shot-classification", fspath(source))
            return Model(partial(_zero_shot, entailment), list(candidate_labels), zero_shot=True)
        classifier = pipeline("text-classification", fspath(source))
    except (OSError, ValueError) as error:
        raise MockProvidersError(
            f"Cannot load {source}. Name a text classifier on the Hugging Face Hub, or a folder "
            f"that holds one. transformers says: {error}"
        ) from None
    config: Any = classifier.model.config
    labels = [config.id2label[column] for column in range(config.num_labels)]
    return Model(partial(_classify, classifier, labels), labels)


def _classify(
    classifier: Callable[..., Any], labels: list[str], inputs: list[Any]
) -> list[list[float]]:
    rankings = classifier(_texts(inputs), top_k=None, truncation=True)
    scores = [{entry["label"]: entry["score"] for entry in ranking} for ranking in rankings]
    return [[row[label] for label in labels] for row in scores]


def _zero_shot(
    entailment: Callable[..., Any], inputs: list[Any], candidate_labels: list[str], **options: Any
) -> list[list[float]]:
    rankings = [entailment(text, candidate_labels, **options) for text in _texts(inputs)]
    scores = [dict(zip(ranking["labels"], ranking["scores"], strict=True)) for ranking in rankings]
    return [[row[label] for label in candidate_labels] for row in scores]


def _texts(inputs: list[Any]) -> list[str]:
    if not all(isinstance(text, str) for text in inputs):
        raise ValueError("Each input must be text.")
    return inputs
