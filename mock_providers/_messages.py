"""Generated messages to a shop, with their true topics in a file of their own."""

import csv
import io
import random
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from mock_providers._config_file import write_once

_N_MESSAGES = 1000
# In percent. The channels differ, and one topic is rare, so that the guides have something to find.
_SHARES = {
    "chat": {"account": 20, "billing": 15, "delivery": 42, "returns": 20, "safety": 3},
    "email": {"account": 15, "billing": 37, "delivery": 20, "returns": 25, "safety": 3},
}
_CHANCE_OF_ASIDE = {"chat": 0.03, "email": 0.15}


def write_messages(folder: Path) -> tuple[Path, Path]:
    phrases = tomllib.loads((files("mock_providers") / "data/messages.toml").read_text("utf-8"))
    chance = random.Random(0)
    messages: dict[str, tuple[str, str]] = {}
    while len(messages) < _N_MESSAGES:
        channel = chance.choice(list(_SHARES))
        [topic] = chance.choices(list(_SHARES[channel]), list(_SHARES[channel].values()))
        messages.setdefault(_message(phrases, channel, topic, chance), (channel, topic))
    texts: list[list[object]] = [["id", "channel", "text"]]
    truths: list[list[object]] = [["id", "true_label"]]
    for number, (text, (channel, topic)) in enumerate(messages.items(), 1):
        texts.append([number, channel, text])
        truths.append([number, topic])
    return _write_csv(folder / "messages.csv", texts), _write_csv(folder / "truth.csv", truths)


def _message(phrases: dict[str, Any], channel: str, topic: str, chance: random.Random) -> str:
    def aside() -> str:
        others = [x for name, asides in phrases["asides"].items() if name != topic for x in asides]
        return chance.choice(others) if chance.random() < _CHANCE_OF_ASIDE[channel] else ""

    product = chance.choice(phrases["products"])
    request = chance.choice(phrases["requests"][topic]).format(product=product)
    greeting, ending = chance.choice(phrases["greetings"]), chance.choice(phrases["endings"])
    sentences = dict.fromkeys([greeting, aside(), request, aside(), ending])
    return " ".join(sentence for sentence in sentences if sentence)


def _write_csv(path: Path, rows: list[list[object]]) -> Path:
    csv.writer(content := io.StringIO(), lineterminator="\n").writerows(rows)
    write_once(path, content.getvalue().encode(), makes_folder=True)
    return path
