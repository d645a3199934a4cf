"""Write a language model's journal and cache: run this file with a release, in an empty folder."""

from contextlib import suppress
from pathlib import Path

import respx

from aggregator.cli import app

CLASSIFY = "classify in.csv --column text --output out.csv --journal prompted-journal.db"
TEXT = 'instruction = "Sort the mail."\ndescriptions = { spam = "Adverts", ham = "Letters" }'
CONFIG = """classes = ["ham", "spam"]
key_file = "zeros"
cache = "prompted-cache.db"
cache_max_age = 1e12
{task}
[[providers]]
name = "llm"
protocol = "openai-chat"
url = "https://llm.test/"
[providers.options]
model = "m"
logprobs = false
{own}
"""
REPLY = {"choices": [{"finish_reason": "stop", "message": {"content": "spam"}}]}


def configure(task="", own=""):
    Path("zeros").write_text("0" * 64)
    Path("in.csv").write_text("text\none\ntwo\n")
    Path("providers.toml").write_text(CONFIG.format(task=task, own=own))


if __name__ == "__main__":
    configure(own=TEXT)
    with respx.mock, suppress(SystemExit):
        respx.post().respond(json=REPLY)
        app(CLASSIFY.split())
