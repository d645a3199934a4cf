"""Decode an image file's bytes. Pillow is imported only when that is needed."""

import hashlib
import io
import warnings
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow reads many more, some of them by running other programs.
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
SUFFIXES = {f".{name.lower()}" for name in (*FORMATS, "jpg", "jfif", "pgm", "tif")}


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def decode(content: bytes) -> "Image":
    """Return an upright RGB image, with any transparency on white, or raise `ValueError`."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):  # Of odd metadata, and of large images.
            image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    except Exception:  # Damage surfaces from each format's decoder, as many types.
        raise ValueError(f"Each input must be a whole image file: {', '.join(FORMATS)}.") from None
