"""The experts' network, a 256-64-10 perceptron, and its training. Only this module uses torch.

A domain's experts train as one stack of matrices, which is several times faster than one by one.
They stay independent: each has its own seed and batches, and Adam works element by element.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from mock_providers._cache import HIDDEN, SEEDS, SHAPES, Parameters
from mock_providers._digits import CLASSES, SIDE, Digits

EPOCHS = 15
BATCH_SIZE = 64
LEARNING_RATE = 3e-3

# Matrices this small gain nothing from threads, and lose badly when the cores are busy.
torch.set_num_threads(1)


def train(digits: Digits, first_seed: int) -> Parameters:
    """Train one domain's experts, seeded with consecutive numbers."""
    generators = [torch.Generator().manual_seed(first_seed + seed) for seed in range(SEEDS)]
    stack = {name: _initial(name, generators) for name in SHAPES}
    pixels = torch.tensor(digits.images).flatten(1) / 255
    targets = torch.tensor([CLASSES.index(label) for label in digits.labels])
    optimiser = torch.optim.Adam(stack.values(), lr=LEARNING_RATE)
    for _ in range(EPOCHS):
        orders = torch.stack([torch.randperm(len(targets), generator=g) for g in generators])
        for rows in torch.split(orders, BATCH_SIZE, dim=1):
            logits = _logits(stack, pixels[rows]).flatten(0, 1)
            loss = SEEDS * torch.nn.functional.cross_entropy(logits, targets[rows].flatten())
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
    return {name: tensor.detach().numpy() for name, tensor in stack.items()}


def predict(parameters: Parameters, seed: int, pixels: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return one expert's probabilities, (items, 10), for pixels from 0 to 255, (items, 256)."""
    expert = {name: torch.from_numpy(stacked[seed]) for name, stacked in parameters.items()}
    return _logits(expert, torch.from_numpy(pixels) / 255).double().softmax(dim=-1).numpy()


def _logits(layers: dict[str, torch.Tensor], pixels: torch.Tensor) -> torch.Tensor:
    hidden = torch.relu(pixels @ layers["hidden_weight"] + layers["hidden_bias"])
    return hidden @ layers["output_weight"] + layers["output_bias"]


def _initial(name: str, generators: list[torch.Generator]) -> torch.Tensor:
    """Draw from the same distribution as `torch.nn.Linear`."""
    bound = (SIDE * SIDE if name.startswith("hidden") else HIDDEN) ** -0.5
    draws = [torch.empty(SHAPES[name][1:]).uniform_(-bound, bound, generator=g) for g in generators]
    return torch.stack(draws).requires_grad_()
