"""An answer belongs to the model, prompt and code that gave it."""

import sys
from pathlib import Path

import numpy as np
import pytest

from aggregator import Aggregator, Provider, read_recording
from tests.job import panel
from tests.job.panel import read_output

CHAT = """classes = ["ham", "spam"]
{head}
[[providers]]
name = "llm"
protocol = "openai-chat"
url = "https://one.test/v1/chat?api-version=1&project=one&key=old-key"
headers = {{ X-Model = "small", X-Api-Key = "old-header" }}
options = {{ model = "old-model", instruction = "Old words", logprobs = false, max_tokens = 9 }}
price = 0.5
retries = 1
"""
RULES = """
import os
from words import BAD
API_KEY = "one"
LIMITS = {"length": 3}
LIMITS["length"] = 4

def is_long(text):
    return len(text) > LIMITS["length"]

def load():
    global MODEL
    MODEL = "model-1"

load()
CHECKS = []

def register(check):
    CHECKS.append(check)

@register
def mentions_password(text):
    return "hunter2" in text

def unused():
    return 1

def rule(text):
    assert API_KEY and MODEL and CHECKS
    return "spam" if is_long(text) and BAD not in text else "ham"  # A remark.

if __name__ == "__main__":
    rule = print("a trial")
"""


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


@pytest.fixture
def vendor(classify, respx_mock):
    Path("providers.toml").write_text(CHAT.format(head=""))
    return say(respx_mock.post(), "spam")


def say(route, content):
    message = {"content": content}
    return route.respond(json={"choices": [{"finish_reason": "stop", "message": message}]})


def labels(path="out.csv"):
    return {row["label"] for row in read_output(path)}


@pytest.mark.parametrize("cache", ["", 'cache = "cache.db"'])
@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("old-model", "new-model", "options.model"),
        ("Old words", "New words", "instruction"),
        ("/v1/", "/v2/", "url"),
        ("api-version=1", "api-version=2", "url"),
        ("project=one", "project=two", "url"),
        ("small", "large", "headers"),
    ],
)
def test_a_job_stops_and_says_what_asking_again_costs(classify, vendor, cache, old, new, named):
    Path("providers.toml").write_text(CHAT.format(head=cache))
    classify()
    edit("providers.toml", old, new)
    say(vendor, "ham")
    for flags in ([], ["--no-calls"]):
        code, printed = classify(*flags)
        assert code == 2
        assert f"for 'llm', {named}." in printed
        assert "60 calls, costing 30.00" in printed
    assert vendor.call_count == 60
    assert classify("--ask-again")[0] == 0
    assert (labels(), vendor.call_count) == ({"ham"}, 120)
    assert classify("--ask-again")[0] == classify()[0] == 0
    assert vendor.call_count == 120


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("one.test", "two.test:8443"),
        ("old-key", "new-key"),
        ("old-header", "new-header"),
        ("max_tokens = 9", "max_tokens = 99"),
        ("max_tokens = 9", "extra_body = { max_completion_tokens = 99 }"),
        ("max_tokens = 9", 'token_limit_field = "max_tokens", extra_body = { store = false }'),
        ("retries = 1", "rate_limit = 1000"),
    ],
)
def test_a_new_key_host_or_limit_changes_nothing(classify, vendor, old, new):
    Path("providers.toml").write_text(CHAT.format(head='cache = "cache.db"'))
    classify()
    edit("providers.toml", old, new)
    assert classify()[0] == classify(output="from-the-cache.csv")[0] == 0
    assert vendor.call_count == 60


def test_kept_answers_are_not_asked_about_twice(classify, vendor):
    classify()
    edit("providers.toml", "old-model", "new-model")
    assert classify("--keep-answers")[0] == classify()[0] == 0
    assert (labels(), vendor.call_count) == ({"spam"}, 60)


def test_a_run_that_is_cut_short_mixes_no_versions_and_loses_none(classify, vendor):
    classify()
    Path("providers.toml").write_text(CHAT.format(head="max_calls = 10"))
    edit("providers.toml", "old-model", "new-model")
    say(vendor, "ham")
    assert classify("--ask-again")[0] == 1
    assert labels() == {"ham", ""}
    assert (read_recording("out.csv.journal.db").votes >= 0).sum() == 10
    edit("providers.toml", "new-model", "old-model")
    assert "up to 0 calls" in classify()[1]
    assert classify("--ask-again")[0] == 0
    assert (labels(), vendor.call_count) == ({"spam"}, 70)


def test_an_earlier_files_outdated_answers_are_left_out_but_its_labels_stay(classify):
    Path("in.csv").write_text("text,known\n" + "".join(f"item {n},c3\n" for n in range(5)))
    classify("--labels-column", "known", output="old.csv")
    edit("providers.toml", ":p0", ":p3")
    printed = classify("--learn-from", "old.csv.journal.db")[1]
    assert "The answers of 'p0' in old.csv.journal.db were given under other settings" in printed
    assert labels() == {"c3"}
    assert "left out" not in classify("--learn-from", "old.csv.journal.db", "--keep-answers")[1]


def test_an_earlier_files_prompt_may_differ_only_along_with_its_classes(classify, vendor):
    edit("providers.toml", "max_tokens = 9", 'descriptions = { spam = "Adverts" }')
    classify(output="old.csv")
    edit("providers.toml", "Adverts", "Fraud")
    assert "are left out" in classify("--learn-from", "old.csv.journal.db")[1]
    edit("providers.toml", '"spam"]', '"spam", "news"]')
    code, printed = classify("--learn-from", "old.csv.journal.db", output="more.csv")
    assert (code, "left out" in printed) == (0, False)


def test_a_dry_run_refuses_an_earlier_file_that_a_run_would_refuse(classify):
    classify(output="old.csv")
    edit("providers.toml", 'name = "p', 'name = "renamed')
    code, printed = classify("--learn-from", "old.csv.journal.db", "--dry-run")
    assert code == 2
    assert "has no answers from any of these providers" in printed


@pytest.mark.parametrize("name", ["store", "max_tokens"])
def test_a_class_may_have_the_name_of_a_limit(classify, vendor, name):
    edit("providers.toml", "max_tokens = 9", f'descriptions = {{ {name} = "Shops" }}')
    edit("providers.toml", '"ham"', f'"{name}"')
    classify()
    edit("providers.toml", "Shops", "Warehouses")
    code, printed = classify()
    assert code == 2
    assert ", descriptions" in printed


def test_a_reply_that_is_unreadable_twice_is_final(classify, vendor, caplog):
    say(vendor, "I would rather talk about the weather")
    with Path("providers.toml").open("a") as file:
        file.write('[[providers]]\nname = "rule"\nfunction = "tests.client.fakes:row"')
    codes = [classify()[0] for _ in range(6)]
    assert vendor.call_count == 120
    assert codes == [1, 0, 0, 0, 0, 0]
    assert "is down" not in caplog.text
    assert "unreadable twice for 60 items" in classify()[1]
    assert classify("--strict")[0] == 1
    edit("providers.toml", "max_tokens = 9", "max_tokens = 99")
    say(vendor, "spam")
    assert classify("--strict")[0] == 0
    assert vendor.call_count == 180


@pytest.mark.parametrize(
    ("file", "old", "new", "is_noticed"),
    [
        ("rules.py", '"spam" if', '"spam" if 1 and', True),
        ("rules.py", "len(text) >", "len(text) >=", True),
        ("rules.py", "] = 4", "] = 40", True),
        ("rules.py", "model-1", "model-22", True),
        ("rules.py", "hunter2", "hunter22", True),
        ("words.py", "free", "cheap", True),
        ("words.py", "other", "another", False),
        ("rules.py", "return 1", "return 22", False),
        ("rules.py", "A remark", "Other words", False),
        ("rules.py", '"one"', '"another"', False),
        ("rules.py", "a trial", "one more trial", False),
    ],
)
def test_only_the_code_that_a_function_reaches_counts(classify, file, old, new, is_noticed):
    Path("rules.py").write_text(RULES)
    Path("words.py").write_text('BAD = "free"\nGOOD = "other"')
    Path("providers.toml").write_text(
        'classes = ["ham", "spam"]\n[[providers]]\nname = "p"\nfunction = "rules:rule"\n'
        'answer = "label"'
    )

    def in_a_new_process():
        code = classify()[0]
        del sys.modules["rules"], sys.modules["words"]
        return code

    assert in_a_new_process() == 0
    edit(file, old, new)
    assert in_a_new_process() == (2 if is_noticed else 0)


class Model:
    def __init__(self, label):
        self.label, self.n_calls = label, 0

    def __call__(self, _):
        self.n_calls += 1
        return self.label


def counting(label):
    def answer(item):
        panel.calls[item] += 1
        return label

    return answer


def through_an_object(label):
    model = Model(label)
    return lambda item: model.__call__(item)


def from_settings(label):
    settings = {"label": label}

    def answer(_):
        reply = {}
        reply["label"] = settings["label"]
        return reply["label"]

    return answer


class Estimator:
    """Like scikit-learn's, whose code is not followed."""

    get_params = dict


def fitted(label):
    model = Estimator()
    model.classes_ = np.array([label])
    return lambda _: str(vars(model)["classes_"][0])


@pytest.mark.parametrize(
    "make",
    [
        through_an_object,
        from_settings,
        fitted,
        counting,
        Model,
        lambda label: Model(label).__call__,
        lambda label: lambda _, default=label: default,
        lambda label: (lambda _: "spam") if label == "spam" else (lambda _: "ham"),
    ],
    ids=[
        "held object",
        "settings",
        "scikit-learn",
        "closure",
        "object",
        "method",
        "default",
        "code",
    ],
)
def test_a_cache_tells_live_functions_apart(tmp_path, make):
    def ask(function):
        provider = Provider(name="p", function=function, answer="label")
        with Aggregator(["ham", "spam"], [provider], cache=tmp_path / "c.db").blocking() as agg:
            result = agg.classify("item")
        return result.label, result.cached

    first = make("spam")
    assert ask(first) == ("spam", [])
    assert ask(make("ham")) == ("ham", [])
    assert ask(first) == ask(make("spam")) == ("spam", ["p"])
