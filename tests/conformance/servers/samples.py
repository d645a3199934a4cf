"""The items that the tests send. Each list has one of every class, in the order of `CLASSES`."""

import numpy as np

CLASSES = ["negative", "neutral", "positive"]


def grey_image(level):
    """A 2 x 2 PGM file. Its last pixel keeps it from being valid UTF-8."""
    return b"P5 2 2 255\n" + bytes([level, level, level, 255])


ITEMS = {
    "text": ['an awful "mess"', "an ordinary\nday", "great fun at the café 🎉"],
    "array": [np.array([[level, level + 0.25], [level, 0.5]]) for level in (-2.0, 0.0, 2.0)],
    "image": [grey_image(level) for level in (10, 128, 245)],
    "table": [
        {"plan": "basic", "visits": 1, "spend": 2.5, "renewed": False},
        # A whole number in a column of floats, as JSON and CSV files often have.
        {"plan": "plus", "visits": 5, "spend": 10, "renewed": False},
        {"plan": "première", "visits": 9, "spend": 19.5, "renewed": True},
    ],
}
