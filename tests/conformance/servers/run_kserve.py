"""Serve the models with KServe, over both of its protocols.

KServe publishes its scikit-learn server only as a container image. This model reads requests and
writes replies with the same two helpers. They have no form for files, so images are decoded here.
"""

import sys
from base64 import b64decode
from pathlib import Path

import kserve
from kserve.errors import InferenceError
from kserve.protocol.rest.server import RESTServer
from kserve.utils.utils import get_predict_input, get_predict_response
from models import train


class Model(kserve.Model):
    def __init__(self, name, function):
        super().__init__(name)
        self.function = function
        self.ready = True

    def predict(self, payload, headers=None):
        try:
            # As a list, because KServe v2 can't send an array of text labels.
            answers = self.function(self.read(payload)).tolist()
            return get_predict_response(payload, answers, self.name)
        except Exception as error:
            raise InferenceError(str(error)) from error

    def read(self, payload):
        if not self.name.startswith("image"):
            return get_predict_input(payload)
        if isinstance(payload, dict):
            return [b64decode(instance["b64"]) for instance in payload["instances"]]
        return [b64decode(text) for text in get_predict_input(payload)]


host, port = sys.argv[1:]
server = kserve.ModelServer()
for kind, model in train(Path.cwd(), strength=10).items():
    server.register_model(Model(kind, model.predict_proba))
    server.register_model(Model(f"{kind}-label", model.predict))
# ModelServer.start() would listen on every interface.
rest = RESTServer(
    "kserve.model_server:app", server.dataplane, server.model_repository_extension, int(port)
)
rest.config.host = host
rest.run()
