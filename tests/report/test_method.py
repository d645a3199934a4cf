"""The record of the method, from the vendor's reply to the report."""

import asyncio
import json
import shutil
import time
from pathlib import Path

import httpx
import pandas as pd
import pytest

from aggregator import Aggregator, Provider
from aggregator.client.handle import ProviderHandle
from aggregator.config.task import Task
from tests import formats
from tests.browser import fits_a_phone
from tests.client.fakes import CLASSES, collect
from tests.client.language_model import chat
from tests.protocols.test_language_models import says
from tests.report.test_levels import CLASSIFY, JOURNAL, evaluated, page_of

KEY, EXAMPLE, DAY = "sk-made-up-0123456789", "Mrs Example has gout", 86_400
CONFIG = f"""
classes = ["no", "yes"]
instruction = "Is it <b>kind</b>? As in: {EXAMPLE}"
descriptions = {{ yes = "kind words" }}
{{head}}
[[providers]]
name = "llm"
protocol = "openai-chat"
url = "https://llm.test/"
api_key = "{KEY}"
concurrency = 1
[providers.options]
model = "small"
logprobs = false
examples = [{{ text = "{EXAMPLE}", label = "no" }}]
"""


class Vendor:
    def __init__(self):
        self.version, self.bodies = "-2026-01-01", []

    def __call__(self, request):
        self.bodies.append(body := json.loads(request.content))
        text = body["messages"][-1]["content"]
        version = self.version(text) if callable(self.version) else body["model"] + self.version
        about = {"model": version, "system_fingerprint": f"fp_{len(self.bodies)}"}
        return httpx.Response(200, json=says("yes" if int(text.split()[1]) % 2 else "no") | about)


@pytest.fixture
def vendor(respx_mock):
    respx_mock.post().mock(side_effect=(vendor := Vendor()).__call__)
    return vendor


@pytest.fixture
def job(run, vendor):
    def job(n_rows, *more, head="", **changes):
        config = CONFIG.replace("{head}", head)
        for old, new in changes.items():
            config = config.replace(old, new)
        Path("providers.toml").write_text(config)
        Path("in.csv").write_text("text\n" + "".join(f"Smithers {n}\n" for n in range(n_rows)))
        code, text = run(*CLASSIFY, *more)
        assert code == 0, text
        return " ".join(text.split())

    return job


def sentences(run, path=JOURNAL):
    return " ".join(evaluated(run, path=path)["record"]["sentences"])


def stored_bytes():
    return b"".join(path.read_bytes() for path in Path().glob("*.db*"))


def test_the_record_has_the_model_the_version_the_prompt_and_the_date(
    run, job, vendor, monkeypatch
):
    monkeypatch.setattr(time, "time", lambda: 20_000 * DAY)
    assert "changed" not in job(5, **{f" As in: {EXAMPLE}": ""})
    (group,) = evaluated(run)["record"]["providers"]["llm"]
    prompt = vendor.bodies[0]["messages"][0]["content"]
    assert group["setup"]["prompt"] == prompt
    assert group["first"] == "2024-10-04T00:00:00+00:00"
    said = (
        "The provider 'llm' (model 'small', temperature 0, 1 worked example) gave 5 answers on "
        "2024-10-04, and reported the version 'small-2026-01-01'."
    )
    for text in sentences(run), page_of(run)["method"], run("evaluate", JOURNAL)[1]:
        assert said in text
        assert "changed" not in text
        assert "The accuracy of the labels was not measured." in text
    assert " ".join(prompt.split()) in page_of(run)["method"]
    assert "yes: kind words" in run("evaluate", JOURNAL)[1]
    assert EXAMPLE.encode() not in stored_bytes()


def test_an_example_or_a_key_in_the_instruction_stays_out_of_the_record(run, job):
    job(2, **{"Is it": f"{KEY} Is it"})
    prompt = evaluated(run)["record"]["providers"]["llm"][0]["setup"]["prompt"]
    assert prompt.startswith("[a key] Is it <b>kind</b>? As in: [an example]\n")


@pytest.mark.parametrize("echo", [lambda text: text.replace(" ", "-"), lambda _: KEY])
def test_an_echo_does_not_reach_the_journal(run, job, vendor, echo):
    vendor.version = echo
    job(5)
    assert "no version on record" in sentences(run)
    assert b"Smithers" not in stored_bytes()
    assert KEY.encode() not in stored_bytes()


def test_a_change_of_version_is_told_everywhere(run, job, vendor, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 20_000 * DAY)
    job(5)
    vendor.version = "-2026-06-01"
    monkeypatch.setattr(time, "time", lambda: 20_002 * DAY)
    said = (
        "The vendor's version of 'llm' changed during the job: 'small-2026-01-01' gave 5 answers "
        "on 2024-10-04; 'small-2026-06-01' gave 3 answers on 2024-10-06."
    )
    assert said in job(8)
    assert said in sentences(run)
    page = page_of(run)
    assert said in page["header"]
    assert "8 answers from 2024-10-04 to 2024-10-06" in page["method"]
    assert "changed during" not in job(5)
    assert ") gave 5 answers on 2024-10-04," in sentences(run)


def test_the_record_follows_a_version_that_is_put_aside_and_brought_back(run, job, vendor):
    job(5)
    before = evaluated(run)["record"]
    assert "changed during" not in job(5, "--ask-again", small="large")
    assert "'small" not in sentences(run)
    n_calls = len(vendor.bodies)
    job(5, "--ask-again")
    assert len(vendor.bodies) == n_calls
    assert evaluated(run)["record"] == before


def test_kept_answers_keep_their_own_model(run, job):
    job(5)
    assert "changed during" not in job(8, "--keep-answers", small="large")
    groups = evaluated(run)["record"]["providers"]["llm"]
    assert [(x["setup"]["model"], x["answers"]) for x in groups] == [("small", 5), ("large", 3)]


def test_cached_answers_get_no_date(run, job):
    job(5, head='cache = "cache.db"')
    Path(JOURNAL).unlink()
    job(5, "--overwrite", head='cache = "cache.db"')
    assert "example) gave 5 answers through a cache or an earlier job (undated)" in sentences(run)


def test_an_earlier_jobs_answers_keep_their_model_and_version(run, job, vendor):
    def inherit(count, *flags, **changes):
        for ending in ("", ".key"):
            Path(JOURNAL + ending).replace(f"earlier.db{ending}")
        return job(count, "--learn-from", "earlier.db", "--overwrite", *flags, **changes)

    job(5)
    vendor.version = "-2026-06-01"
    assert "'small-2026-01-01' gave 5 answers; 'small-2026-06-01' gave 3" in inherit(8)
    inherit(9, "--keep-answers", small="large")
    groups = evaluated(run)["record"]["providers"]["llm"]
    found = sorted((x["setup"]["model"], x["answers"]) for x in groups)
    assert found == [("large", 1), ("small", 3), ("small", 5)]


async def test_a_recording_tells_each_model_apart_and_a_change_of_version(run):
    transport = httpx.MockTransport(vendor := Vendor())
    async with Aggregator(CLASSES, [chat()], transport=transport, record="answers.db") as agg:
        await collect(agg, ["item 1", "item 2"])
        vendor.version = "-2026-06-01"
        await collect(agg, ["item 3"])
        await agg.remove_provider("llm")
        agg.add_provider(chat().model_copy(update={"options": {"model": "x", "logprobs": False}}))
        await collect(agg, ["item 4"])
    text = sentences(run, "answers.db")
    assert "'m', temperature 0) gave 3 answers" in text
    assert "'x', temperature 0) gave 1 answer" in text
    assert "changed during the recording: 'm-2026-01-01' gave 2 answers" in text


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("name", ["journal.db", "recording.db", "recording.npz"])
def test_an_old_file_says_that_it_has_no_record(run, version, name):
    shutil.copy(Path(formats.__file__).parent / version / name, name)
    text = page_of(run, name)["method"]
    assert "No model, version or prompt is on record for the providers, since" in text
    assert ("by a release that kept no such record" in text) == name.endswith(".db")


@pytest.mark.slow
def test_the_draw_and_the_reviewers_agreement_are_described(run, job):
    job(200)
    for name in "ann", "bob":
        flags = "--count", "30", "--reviewer", name, "--overlap", "1"
        run("review", "out.csv", "--export", f"{name}.csv", *flags)
        sheet = pd.read_csv(f"{name}.csv")
        truth = [CLASSES[int(text.split()[1]) % 2] for text in sheet["text"]]
        sheet.assign(true_label=truth).to_csv(f"{name}.csv", index=False)
        run("review", "out.csv", "--import", f"{name}.csv", "--reviewer", name)
    text = sentences(run)
    assert "30 items came from sequential Poisson sampling" in text
    assert "given by 2 named reviewers. Reviewers agreed on 30 of the 30 items" in text
    assert "Krippendorff's alpha is 1.00" in text


@pytest.mark.slow
async def test_a_long_prompt_fits_a_phone(run, job, page):
    await asyncio.to_thread(job, 3, **{"kind words": "kind" * 200})
    page_of(run)
    await page.set_content(await asyncio.to_thread(Path("report.html").read_text))
    assert await fits_a_phone(page)


@pytest.mark.parametrize(
    ("protocol", "path", "model"),
    [
        ("gemini", "/v1beta/models/gemini-2.5-flash:generateContent?key=k", "gemini-2.5-flash"),
        ("bedrock-converse", "/model/eu.m-v1%3A0/converse", "eu.m-v1:0"),
        ("open-inference", "/v2/models/text/versions/2/infer", "text"),
        ("huggingface", "/hf-inference/models/owner/name", "owner/name"),
        ("instances", "/hooks/secret-token", None),
    ],
)
def test_a_model_may_be_named_only_in_the_address(protocol, path, model):
    provider = Provider(name="p", protocol=protocol, url=f"https://p.test{path}")
    assert ProviderHandle(provider, Task.of(CLASSES)).setup.model == model


@pytest.mark.parametrize("protocol", ["openai-chat", "anthropic", "gemini", "openai-decisions"])
def test_every_line_of_the_prompt_is_really_sent(protocol):
    options = {"model": "m", "instruction": "Sort it."}
    provider = Provider(name="p", protocol=protocol, url="https://p.test", options=options)
    handle = ProviderHandle(provider, Task.of(["safe", "spam"]))
    request = json.dumps(handle.protocol.build_request(["x"], handle.aligner.labels))
    assert "Sort it." in handle.setup.prompt
    assert all(line in request for line in handle.setup.prompt.splitlines())


def test_the_prompt_follows_a_request_that_had_to_change():
    options = {"model": "m", "reasoning_effort": "none"}
    provider = Provider(name="p", protocol="openai-chat", url="https://p.test", options=options)
    handle = ProviderHandle(provider, Task.of(["safe", "spam"]))
    assert "A = safe" in handle.setup.prompt
    for parameter in "reasoning_effort", "logprobs":
        handle.do_without(parameter, handle.protocol)
    assert "A = safe" not in handle.setup.prompt
