"""A frozen image encoder from `transformers`, which is imported only when one is loaded."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mock_providers._errors import MockProvidersError, require_extra
from mock_providers._images.pictures import decode

DEFAULT_ENCODER = "microsoft/resnet-50"
BATCH_SIZE = 16

Features = NDArray[np.float32]
Encoder = Callable[[Sequence[bytes]], Features]


def load_encoder(source: str) -> Encoder:
    """`source` is a name on the Hugging Face Hub, which is downloaded once, or a folder."""
    require_extra("torch", "transformers", extra="pretrained")
    import torch
    from transformers import AutoImageProcessor, AutoModel, logging

    # It would warn that the checkpoint's own classifier goes unused, which is the point.
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    try:
        processor: Any = AutoImageProcessor
        prepare = processor.from_pretrained(source, trust_remote_code=False)
        model, report = AutoModel.from_pretrained(
            source, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    except (ImportError, OSError, ValueError) as error:
        raise MockProvidersError(
            f"Cannot load {source}. Name an image model on the Hugging Face Hub, or a folder that "
            f"holds one. transformers says: {error}"
        ) from None
    if any("pooler" not in key for key in report["missing_keys"]):
        raise MockProvidersError(f"{source} lacks some of its weights. Name another image model.")
    # A ViT classifier's checkpoint has no pooler, so that one would be random at every load.
    has_pooler = not report["missing_keys"]
    network = getattr(model, "vision_model", model)

    def encode(contents: Sequence[bytes]) -> Features:
        pixels = prepare([decode(content) for content in contents], return_tensors="pt")
        with torch.inference_mode():
            output = network(**pixels)
        pooled = output.get("pooler_output") if has_pooler else None
        features = output.last_hidden_state[:, 0] if pooled is None else pooled
        rows: Features = features.flatten(1).numpy()
        return rows

    return encode
