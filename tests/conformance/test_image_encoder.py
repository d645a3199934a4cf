"""Experts on the default pretrained encoder. The first run downloads it."""

import io
import runpy

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

import mock_providers
from aggregator import Aggregator
from mock_providers import _server
from mock_providers._images.commands import train_folder
from mock_providers._images.encoder import DEFAULT_ENCODER, load_encoder
from mock_providers._images.serving import LOADER
from tests.conftest import ROOT


def png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


async def test_experts_on_the_default_encoder_read_new_images_over_http(tmp_path):
    write_folder = runpy.run_path(str(ROOT / "examples" / "digit_folder.py"))["write_folder"]
    write_folder(tmp_path / "digits", per_domain=40)
    path = tmp_path / "experts.npz"
    train_folder(tmp_path / "digits", path, DEFAULT_ENCODER, 2, Console(quiet=True))

    digits = mock_providers.load_digits()["mfeat"]
    arguments = {"path": str(path), "expect_new_images": True}
    with _server.start(models=LOADER, arguments=arguments) as server:
        providers = [server.provider(name) for name in ("mfeat-0", "mfeat-1")]
        async with Aggregator(list("0123456789"), providers, deadline=120) as agg:
            labels = [r.label async for r in agg.classify_many(map(png, digits.images[-30:]))]
    assert np.mean(np.array(labels) == digits.labels[-30:]) > 0.4  # Chance is 0.1.


def test_a_checkpoint_with_no_pooler_gives_the_same_features_at_every_load():
    image = [png(mock_providers.load_digits()["mnist"].images[0])]
    first, second = (load_encoder("google/vit-base-patch16-224")(image) for _ in range(2))
    assert first.shape == (1, 768)
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_folder_with_no_model_names_the_cure(tmp_path):
    with pytest.raises(mock_providers.MockProvidersError, match="Name an image model"):
        load_encoder(str(tmp_path))
