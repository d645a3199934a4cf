"""Providers and a redactor that remember what they were given."""

import threading
from collections import defaultdict

import httpx

from tests.client.fakes import items_of, predict


class Network(httpx.MockTransport):
    def __init__(self, respond=predict):
        self.seen = defaultdict(list)

        def handle(request):
            self.seen[request.url.host.removesuffix(".test")] += items_of(request)
            return respond(request)

        super().__init__(handle)


class Blanker:
    def __init__(self):
        self.calls = []

    def redact(self, text):
        self.calls.append((text, threading.current_thread()))
        return text.replace("secret", "<WORD>"), ["WORD"] * text.count("secret")
