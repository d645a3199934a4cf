from html.parser import HTMLParser

import numpy as np

from aggregator.ensemble.methods import METHODS
from aggregator.report.figures import for_page, for_text
from aggregator.report.source import Subject
from aggregator.storage.recording import Recording

KINDS = ("timeout", "rate_limited", "server_error")


def simulated(n=600, m=3, k=3, *, seed=0, **changes):
    """Votes with everything recorded. The first provider is the best, and the last the worst."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=n)
    is_right = rng.random((n, m)) < np.linspace(0.9, 0.55, m)
    votes = np.where(is_right, truth[:, None], (truth[:, None] + rng.integers(1, k, (n, m))) % k)
    failed = rng.random((n, m)) < np.linspace(0, 0.1, m)
    fields = {
        "providers": tuple(f"vendor-{j}" for j in range(m)),
        "classes": tuple(f"class-{c}" for c in range(k)),
        "votes": np.where(failed, -1, votes),
        "truth": truth,
        "failures": np.where(failed, rng.integers(len(KINDS), size=(n, m)), -1),
        "failure_kinds": KINDS,
        "seconds": rng.lognormal(rng.normal(-1.5, 0.6, m), 0.5, (n, m)),
        "cost": np.tile(rng.uniform(0.0002, 0.004, m), (n, 1)),
    }
    return Recording(**fields | changes)


class Page(HTMLParser):
    """A page's tags, its attributes, and the text of each section by its id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self._texts, self._section = set(), set(), {}, None
        self.feed(html)
        self.sections = {key: " ".join(text.split()) for key, text in self._texts.items() if key}

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(attrs)
        if tag in ("section", "header"):
            self._section = dict(attrs).get("id", tag)
        if tag in ("td", "th", "dd", "dt"):
            self.handle_data(" ")

    def handle_data(self, data):
        self._texts[self._section] = self._texts.get(self._section, "") + data


def summarise(recording, source="r", method=None):
    return for_page(Subject.of_recording(recording, method=method), source)


def evaluate_recording(recording, methods=tuple(METHODS)):
    return for_text(Subject.of_recording(recording, method=methods[0]), "r", methods)
