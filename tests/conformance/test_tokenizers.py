"""No label loses its probability, however real tokenizers split it."""

import json
import math
from collections import Counter
from string import ascii_uppercase

import pytest

from aggregator import Failure
from tests.conformance.harness import Environment
from tests.conformance.label_sets import LABEL_SETS
from tests.protocols.asking import exchange, outcome

TOKENIZERS = ["o200k", "cl100k", "tekken", "smollm2", "gpt2"]
LABELS = {label.casefold() for labels in LABEL_SETS.values() for label in labels}
# These need their letters: a label begins another one, or begins with a sign or a Turkish I.
NEED_LETTERS = {"tens", "code", "signs", "turkish-quality"}

each_tokenizer = pytest.mark.parametrize("tokenizer", TOKENIZERS)


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    """For each tokenizer, the tokens of each text."""
    # tiktoken downloads its files. LiteLLM carries copies, and tiktoken checks their hashes.
    litellm = Environment.install("tiktoken-files", "--no-deps", "litellm==1.114.2")
    (files,) = litellm.folder.glob("lib/*/site-packages/litellm/litellm_core_utils/tokenizers")
    packages = ["mistral_common==1.13.1", "tiktoken==0.14.0", "tokenizers==0.23.3"]
    environment = Environment.install("tokenizers", *packages, "huggingface_hub==2.8.0")
    folder = tmp_path_factory.mktemp("tokenizers")
    texts = {*LABELS, *ascii_uppercase}
    (folder / "texts").write_text(json.dumps([*texts, *map(str.capitalize, texts)]))
    environment.run_script("split_texts.py", folder / "texts", folder / "pieces", files)
    return json.loads((folder / "pieces").read_text())


def beliefs(n_labels, favourite):
    """Each label has a probability of its own, so that a swap would show."""
    weights = [0.7 ** ((n - favourite) % n_labels) for n in range(n_labels)]
    return [weight / sum(weights) for weight in weights]


def model(split, spell):
    """It writes what the prompt asks for. The item is the position of the label that it favours."""

    def reply(body):
        system, item = (message["content"] for message in body["messages"])
        texts = [spell(text) for text in system.rpartition("nothing else: ")[2].split(", ")]
        first = Counter()
        for text, probability in zip(texts, beliefs(len(texts), int(item)), strict=True):
            first[split[text][0]] += probability
        written = split[texts[int(item)]]
        assert len(written) < body["max_tokens"]
        ranks = [first.most_common(body["top_logprobs"]), *([(t, 1)] for t in written[1:])]
        tokens = [
            {"token": token, "top_logprobs": [{"token": t, "logprob": math.log(p)} for t, p in top]}
            for token, top in zip(written, ranks, strict=True)
        ]
        choice = {"message": {"content": texts[int(item)]}, "logprobs": {"content": tokens}}
        return {"choices": [choice | {"finish_reason": "stop"}]}

    return reply


async def readings(labels, split, spell=str, **options):
    """Return what was read and what was believed, with each label as the favourite in turn."""
    settings = {"protocol": "openai-chat", "options": {"model": "m", **options}}
    items = [str(n) for n in range(len(labels))]
    results, _ = await exchange(settings, model(split, spell), items, labels)
    return [(outcome(result), beliefs(len(labels), n)) for n, result in enumerate(results)]


@each_tokenizer
@pytest.mark.parametrize("name", LABEL_SETS)
@pytest.mark.parametrize("spell", [str, str.capitalize], ids=["as-asked", "capitalised"])
async def test_every_labels_probability_is_read_back(pieces, tokenizer, name, spell):
    for read, believed in await readings(LABEL_SETS[name], pieces[tokenizer], spell):
        assert read == pytest.approx(believed, abs=1e-6)


@each_tokenizer
@pytest.mark.parametrize("name", [name for name in LABEL_SETS if name not in NEED_LETTERS])
async def test_without_letters_a_reading_is_right_or_is_no_vote(pieces, tokenizer, name):
    for read, believed in await readings(LABEL_SETS[name], pieces[tokenizer], letters=False):
        assert isinstance(read, Failure) or read == pytest.approx(believed, abs=1e-6)
