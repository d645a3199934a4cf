"""Encode every image once, then train each domain's heads on the features."""

from collections.abc import Callable, Sequence

import numpy as np

from mock_providers._images.encoder import BATCH_SIZE, Encoder, Features
from mock_providers._images.experts import Heads
from mock_providers._images.folder import Folder, Picture, read

STEPS, HEAD_BATCH_SIZE, LEARNING_RATE = 500, 64, 1e-3
# Each head sees its own part of the domain. Linear heads that saw the same would be alike.
TRAINING_SHARE = 0.8


def encode_folder(
    folder: Folder, encoder: Encoder, on_images: Callable[[int], None]
) -> dict[str, Features]:
    pictures = [picture for domain in folder.domains.values() for picture in domain]
    features: dict[str, Features] = {}
    for start in range(0, len(pictures), BATCH_SIZE):
        batch = pictures[start : start + BATCH_SIZE]
        rows = encoder([read(picture.path) for picture in batch])
        features |= {picture.digest: row for picture, row in zip(batch, rows, strict=True)}
        on_images(len(batch))
    return features


def train_heads(
    pictures: Sequence[Picture], features: dict[str, Features], count: int, seed: int
) -> Heads:
    """The heads train as one stack, and stay independent: Adam works element by element."""
    import torch

    labels = sorted({picture.label for picture in pictures})
    targets = torch.tensor([labels.index(picture.label) for picture in pictures])
    raw = torch.from_numpy(np.array([features[picture.digest] for picture in pictures]))
    # One scale for all, or a feature that is quiet here would be deafening in another domain.
    mean = raw.mean(dim=0)
    scale = (raw - mean).std().clamp(min=1e-12)
    inputs = (raw - mean) / scale

    generator = torch.Generator().manual_seed(seed)
    size, width = max(round(TRAINING_SHARE * len(inputs)), 2), inputs.shape[1]
    parts = torch.rand(count, len(inputs), generator=generator).argsort(dim=1)[:, :size]
    weight = torch.empty(count, width, len(labels)).uniform_(-1, 1, generator=generator)
    weight = (weight * width**-0.5).requires_grad_()
    bias = torch.zeros(count, 1, len(labels), requires_grad=True)
    optimiser = torch.optim.Adam([weight, bias], lr=LEARNING_RATE)
    for _ in range(STEPS):
        rows = parts.gather(1, torch.randint(size, (count, HEAD_BATCH_SIZE), generator=generator))
        logits = (inputs[rows] @ weight + bias).flatten(0, 1)
        loss = count * torch.nn.functional.cross_entropy(logits, targets[rows].flatten())
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
    unscaled = weight.detach() / scale
    return Heads(labels, unscaled.numpy(), (bias.detach()[:, 0] - mean @ unscaled).numpy())
