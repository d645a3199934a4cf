"""Turn any image that a job takes into one that a browser shows."""

import io
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from aggregator._items import IMAGE_FORMATS

_LARGEST, _MOST_LOSSLESS_PIXELS = (4096, 4096), 2_000_000
_PERCENTILES = (0.1, 99.9)
# Pillow keeps only the high byte of 16-bit colour, and only its raw mode tells of the rest.
_DEEP_COLOUR = re.compile(r";16[BLN]")


def is_image(content: bytes) -> bool:
    with suppress(Exception), Image.open(io.BytesIO(content), formats=IMAGE_FORMATS):
        return True
    return False


def for_browser(content: bytes | Path) -> tuple[bytes, str] | None:
    """Return the pixels without any metadata, and their media type. None if it is no image."""
    with suppress(Exception):  # Damage surfaces from each format's decoder, as many types.
        source = content if isinstance(content, Path) else io.BytesIO(content)
        with Image.open(source, formats=IMAGE_FORMATS) as opened:
            opened.draft(None, _LARGEST)
            is_deep = opened.mode[0] in "IF" or _DEEP_COLOUR.search(str(opened.tile))
            image = ImageOps.exif_transpose(opened)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = (_stretched(image) if is_deep else image).convert(mode)
        image.thumbnail(_LARGEST)
        image.info.clear()
        buffer = io.BytesIO()
        if mode == "RGBA" or image.width * image.height <= _MOST_LOSSLESS_PIXELS:
            image.save(buffer, "PNG", compress_level=1)
            return buffer.getvalue(), "image/png"
        image.save(buffer, "JPEG", quality=95, subsampling=0)
        return buffer.getvalue(), "image/jpeg"
    return None


def _stretched(image: Image.Image) -> Image.Image:
    """Spread the values from black to white, since few such images use their type's whole range."""
    is_grey = len(image.getbands()) == 1
    values = np.array(image if is_grey else image.convert("RGB"), np.float32)
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, _PERCENTILES) if finite.size else (0, 1)
    if low == high:  # The few pixels that differ are then the picture, and no outliers.
        low, high = finite.min(), finite.max()
    if low == high:
        low, high = min(low, 0), max(high, 1)
    shares = np.nan_to_num((values.clip(low, high) - low) / (high - low))
    stretched = Image.fromarray((255 * shares).round().astype(np.uint8))
    if is_grey and image.has_transparency_data:
        stretched.putalpha(Image.fromarray(values != image.info["transparency"]))
    elif image.has_transparency_data:
        stretched.putalpha(image.convert("RGBA").getchannel("A"))
    return stretched
