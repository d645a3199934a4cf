"""Classification APIs to test against: real models, real HTTP, and faults on demand."""

from mock_providers._digits import Digits, load_digits
from mock_providers._errors import MockProvidersError
from mock_providers._model import Model
from mock_providers._pretrained import load_pretrained
from mock_providers._server import Server, serve

__all__ = [
    "Digits",
    "MockProvidersError",
    "Model",
    "Server",
    "load_digits",
    "load_pretrained",
    "serve",
]
