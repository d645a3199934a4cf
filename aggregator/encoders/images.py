"""An image file as a thumbnail, histograms of its gradients' directions, and its colours."""

import io
from typing import TYPE_CHECKING

import numpy as np

from aggregator._errors import InputError
from aggregator._items import IMAGE_FORMATS
from aggregator.encoders.base import unit_length
from aggregator.ensemble.answers import Floats

if TYPE_CHECKING:
    from PIL import Image

BYTES = (bytes, bytearray, memoryview)
MOST_PIXELS = 40_000_000

_SIDE = 32
_DIRECTIONS = 12
_LEVELS = 4


def open_image(content: bytes, side: int) -> "Image.Image":
    """Return the picture upright, in RGB and on white. A JPEG may be shrunk towards `side`."""
    from PIL import Image, ImageOps

    problem = "has too many pixels; make it smaller"
    try:
        with Image.open(io.BytesIO(content), formats=IMAGE_FORMATS) as opened:
            opened.draft("RGB", (side, side))
            if opened.width * opened.height <= MOST_PIXELS:
                image = ImageOps.exif_transpose(opened)
                if image.mode.startswith("I;16"):  # Converting would clip it at 255.
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                if image.has_transparency_data:
                    white = Image.new("RGBA", image.size, "white")
                    image = Image.alpha_composite(white, image.convert("RGBA"))
                return image.convert("RGB")
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        pass
    except Exception:  # Each format's decoder raises its own types for damage.
        problem = (
            f"is damaged, or is none of {', '.join(IMAGE_FORMATS)}; convert it or give an encoder"
        )
    # This is raised outside the handler, since the cause may quote the file.
    raise InputError(f"an image {problem}")


def image_features(content: bytes) -> Floats:
    """Return a vector of length one."""
    from PIL import Image

    image = open_image(content, 4 * _SIDE).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    grey = np.asarray(image.convert("L")) / 255
    thumbnail = _pool(grey, 2)
    gradients = _gradients(grey)
    parts = [
        thumbnail - thumbnail.mean(),
        np.sqrt(_pool(gradients, 8)),
        # These cells straddle the borders of those above, so that a small shift changes little.
        np.sqrt(_pool(gradients[4:-4, 4:-4], 8)),
        np.sqrt(_colours(np.asarray(image) / 255)),
    ]
    return unit_length(np.concatenate([unit_length(part.ravel()) for part in parts]))


def _pool(values: Floats, cell: int) -> Floats:
    cells = len(values) // cell
    means: Floats = values.reshape(cells, cell, cells, cell, -1).mean(axis=(1, 3))
    return means


def _gradients(grey: Floats) -> Floats:
    """Return (side, side, directions). Each gradient is shared by its two nearest directions."""
    down, across = np.gradient(grey)
    direction = np.arctan2(down, across)[..., None] / (2 * np.pi) * _DIRECTIONS
    offset = (direction - np.arange(_DIRECTIONS)) % _DIRECTIONS
    shares = np.maximum(1 - np.minimum(offset, _DIRECTIONS - offset), 0)
    strengths: Floats = np.hypot(down, across)[..., None] * shares
    return strengths


def _colours(pixels: Floats) -> Floats:
    levels = np.rint(pixels.reshape(-1, 3) * (_LEVELS - 1)).astype(np.int64)
    bins = levels @ _LEVELS ** np.arange(3)
    return np.bincount(bins, minlength=_LEVELS**3).astype(np.float64)
