"""Three stand-ins for language models, which find a message's topic by its keywords."""

import re
from functools import partial

from mock_providers._model import Model

LOADER = "mock_providers._language_models:language_models"
PRESETS = {"mock-gpt": "openai", "mock-claude": "anthropic", "mock-gemini": "gemini"}
SETTINGS = ['instruction = "Say what each message to our shop is about."']
_KEYWORDS = {
    "account": "account password login profile username reset email sign newsletter",
    "billing": "invoice charged price card pay payment receipt bill fee discount bank tax",
    "delivery": "parcel courier arrived deliver ship package tracking late driver",
    "returns": "return refund exchange back swap unwanted",
    "safety": "fire smoke shock sparks burn dangerous",
}
# How much a keyword counts against the one before it, and the topic to guess if there is none.
_HABITS = {
    "mock-gpt": (1.0, "delivery"),
    "mock-claude": (0.6, "billing"),
    "mock-gemini": (1.6, "returns"),
}
_FILLER = "about after also been from have that their there they this what when where which with"


def language_models() -> dict[str, Model]:
    """Each model lacks a different third of the keywords, and has habits of its own."""
    models = {}
    for n, (name, habits) in enumerate(_HABITS.items()):
        known = {
            _stem(word): topic
            for topic, words in _KEYWORDS.items()
            for place, word in enumerate(words.split())
            if place % len(_HABITS) != n
        }
        models[name] = Model(partial(_predict, known, *habits), list(_KEYWORDS), prompted=True)
    return models


def _predict(
    known: dict[str, str], growth: float, guess: str, texts: list[str], prompt: str = ""
) -> list[list[float]]:
    topics, rows = _described(prompt) | known, []
    for text in texts:
        scores = dict.fromkeys(_KEYWORDS, 0.1) | {guess: 0.15}
        found = [topics[stem] for word in _words(str(text)) if (stem := _stem(word)) in topics]
        for place, topic in enumerate(found[:20]):
            scores[topic] += growth**place
        rows.append([score / sum(scores.values()) for score in scores.values()])
    return rows


def _described(prompt: str) -> dict[str, str]:
    """The longer words in a topic's description become keywords, so a better prompt helps."""
    return {
        _stem(word): topic
        for topic, description in re.findall(r"^(\w+): (.*)", prompt, re.MULTILINE)
        for word in _words(description)
        if topic in _KEYWORDS and len(word) > 3 and word not in _FILLER.split()
    }


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


def _stem(word: str) -> str:
    return re.sub(r"(ing|ed|e|s|y)$", "", word) if len(word) > 3 else word
