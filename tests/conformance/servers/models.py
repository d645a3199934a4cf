"""Small scikit-learn models, one for each kind of item. This runs in the servers' environments."""

import io
import json

import numpy as np
import pandas as pd
from PIL import Image
from samples import CLASSES, ITEMS, grey_image
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

_TRAINING = {
    "text": ["awful mess", "bad", "ordinary day", "plain", "great fun", "lovely café"],
    "array": np.array([np.full((2, 2), level) for level in (-3.0, -2, -0.5, 0.5, 2, 3)]),
    "image": [grey_image(level) for level in (0, 30, 110, 140, 220, 255)],
    "table": pd.DataFrame(
        {
            "plan": ["basic", "basic", "plus", "plus", "première", "première"],
            "visits": [0, 2, 4, 6, 8, 10],
            "spend": [1.0, 3.0, 9.0, 11.0, 18.0, 20.0],
            "renewed": [False, False, False, True, True, True],
        }
    ),
}


def flatten(arrays):
    """Insists on the shape, so that a request that loses it fails."""
    if arrays.shape[1:] != (2, 2):
        raise ValueError("expected arrays of 2 x 2")
    return arrays.reshape(len(arrays), 4)


def pixels(files):
    files = files["image"] if isinstance(files, pd.DataFrame) else files
    return np.array([np.asarray(Image.open(io.BytesIO(file))).ravel() for file in files]) / 64


def _features(kind):
    return {
        "text": TfidfVectorizer(),
        "array": FunctionTransformer(flatten),
        "image": FunctionTransformer(pixels),
        "table": make_column_transformer(
            (OneHotEncoder(), ["plan"]), (StandardScaler(), ["visits", "spend", "renewed"])
        ),
    }[kind]


def model_input(kind):
    return {"array": np.array, "table": pd.DataFrame}.get(kind, list)(ITEMS[kind])


def train(folder, strength):
    """Return the models, and write down what each says of the samples with no server between.

    The text and table models predict names, and the others predict indices.
    """
    models, expected = {}, {}
    for kind, inputs in _TRAINING.items():
        targets = np.repeat(CLASSES if kind in ("text", "table") else range(len(CLASSES)), 2)
        models[kind] = make_pipeline(_features(kind), LogisticRegression(C=strength))
        models[kind].fit(inputs, targets)
        expected[kind] = models[kind].predict_proba(model_input(kind)).tolist()
    (folder / "expected.json").write_text(json.dumps(expected))
    return models
