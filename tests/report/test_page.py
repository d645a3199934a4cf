import base64
import hashlib
import re

import numpy as np
import pytest

from aggregator._display import percent
from aggregator.ensemble.methods import METHODS
from aggregator.report import figures, text
from aggregator.report.page import POLICY, render
from tests.browser import fits_a_phone
from tests.report.making import Page, simulated, summarise

ALWAYS = {"header", "summary"}
FROM_VOTES = ALWAYS | {"drops", "scorecard", "weights", "agreement", "strengths", "confidence"}
BARE = dict.fromkeys(["truth", "failures", "seconds", "cost"])


def html_of(recording, source="answers.db", method="sml"):
    return render(summarise(recording, source, method))


def sections_of(recording, **options):
    return Page(html_of(recording, **options)).sections


@pytest.mark.parametrize(
    ("kept", "section"),
    [
        ("truth", "methods classes"),
        ("failures", "failures"),
        ("seconds", "latency"),
        ("cost", "cost"),
    ],
)
def test_it_shows_only_what_was_recorded(kept, section):
    recording = simulated(**{key: None for key in BARE if key != kept})
    assert sections_of(recording).keys() == FROM_VOTES | set(section.split())


def test_without_labels_accuracies_are_estimates():
    sections = sections_of(simulated(**BARE))
    assert "vendor-0 looks the most accurate and vendor-2 the least" in sections["summary"]
    assert re.search(r"1 vendor-0 ~\d\d%.*accuracies are estimates", sections["scorecard"])
    assert "Measured" not in sections["scorecard"]
    assert "estimated from agreement" in sections["strengths"]


def test_two_providers_cannot_be_told_apart_except_by_the_truth():
    assert "The best single provider is vendor-0" in sections_of(simulated(m=2))["summary"]
    sections = sections_of(simulated(m=2, truth=None))
    assert "can't say whom to trust" in sections["summary"]
    assert "which providers are best with fewer than three" in sections["scorecard"]
    assert "fell back to averaging" in sections["scorecard"]
    assert "weights" not in sections


def test_one_label_gives_no_accuracy():
    recording = simulated()
    recording.truth[1:] = -1
    sections = sections_of(recording)
    assert "Accuracy Unchecked" in sections["header"]
    assert "label about 100 rows" in sections["summary"]


def test_the_opening_names_the_best_provider_and_what_to_drop():
    recording = simulated(2000, 4, failures=None, cost=np.tile([1.0, 1, 1, 7], (2000, 1)))
    recording.votes[:, 0] = recording.truth
    summary = sections_of(recording)["summary"]
    assert "The best single provider is vendor-0, right on 100.0%" in summary
    assert "Ask only vendor-0, and save 90% of the cost" in summary
    assert "vendor-3 alone is 70% of the cost" in summary


@pytest.mark.slow
def test_near_copies_are_marked_and_a_long_warning_keeps_its_advice():
    recording = simulated(m=20)
    recording.votes[:, :16] = recording.votes[:, -1:]
    scorecard = sections_of(recording)["scorecard"]
    assert scorecard.count("group 1") == 17
    assert "vendor-7, …, vendor-15 and vendor-19 look like near-copies" in scorecard
    assert "give them the same family." in scorecard


def test_it_needs_nothing_else_and_its_policy_admits_its_style():
    html = html_of(simulated())
    page, style = Page(html), re.search("<style>(.*)</style>", html, re.DOTALL)[1]
    assert not page.tags & {"script", "link", "img", "iframe", "object", "use"}
    assert not re.search(r"url\(|@import|https?:", html)
    assert not [key for key, _ in page.attributes if key in ("src", "style")]
    assert ("content", POLICY) in page.attributes
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert POLICY.startswith(f"default-src 'none'; style-src 'sha256-{digest}'")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "</title></style><script>",
        '" onclick="x',
        "'><img src=x>`<u>`",
        "{{ 7*7 }}&lt;",
        "מודל 模型",
    ],
)
def test_names_stay_text(name):
    def names(count):
        return tuple(f"{name}{i}" for i in range(count))

    def copied(recording):
        recording.votes[:, 1] = recording.votes[:, 0]  # So that a warning names them.
        return recording

    plain = Page(html_of(copied(simulated(m=5))))
    named = simulated(m=5, providers=names(5), classes=names(3), failure_kinds=names(3))
    page = Page(html_of(copied(named), source=f"{name}2"))
    assert page.tags == plain.tags
    assert {key for key, _ in page.attributes} == {key for key, _ in plain.attributes}
    for section in page.sections.keys() - {"confidence", "methods"}:
        assert name in page.sections[section]


def test_unruly_and_endless_names_are_tamed():
    providers = ("a\u202e\x1b\n", "x" * 100_000 + "-end", "\ud800")
    recording = simulated(providers=providers)
    recording.votes[:, 1] = 0
    html = html_of(recording, source="caf\udce9.db")
    assert len(html.encode()) < 40_000
    assert not set(html) & set("\u202e\x1b")
    scorecard = Page(html).sections["scorecard"]
    assert r"a\u202e\x1b\n" in scorecard
    assert re.search("same class always comes from x+…x+-end", scorecard)


def test_charts_of_many_providers_are_cut_short_but_tables_are_whole():
    html = html_of(simulated(300, 45, 25, truth=None))
    sections = Page(html).sections
    for section in ("scorecard", "drops", "latency", "cost"):
        assert len(set(re.findall(r"vendor-\d+", sections[section]))) == 45
    for section in ("weights", "agreement", "strengths"):
        assert "leaving out 15 providers" in sections[section]
    assert "leaving out 5 classes" in sections["strengths"]
    assert len(html) < 150_000


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "recording",
    [
        simulated(1, 1),
        simulated(1, 3),
        simulated(60, 1, truth=None),
        simulated(60, selective=np.ones(60, bool)),
    ],
    ids=["one answer", "one item", "one provider", "nothing learnt from"],
)
def test_too_little_to_go_on(recording, method):
    sections = sections_of(recording, method=method)
    assert "Cannot tell" in sections["scorecard"]
    assert not sections.keys() & {"weights", "agreement"}
    assert not re.search(r"\b(nan|inf|None)\b", " ".join(sections.values()))


def test_with_no_answers_it_shows_why():
    recording = simulated(votes=np.full((600, 3), -1), failures=np.zeros((600, 3), int), cost=None)
    sections = sections_of(recording)
    assert sections.keys() == ALWAYS | {"failures"}
    assert "There are no answers yet" in sections["summary"]
    assert "vendor-0 100.0% timeout 600" in sections["failures"]


def test_a_shortened_comparison_says_so(monkeypatch):
    monkeypatch.setattr(figures, "MOST_COMPARED", 100)
    assert "a sample of 100 items" in sections_of(simulated())["methods"]
    monkeypatch.setattr(figures, "_CELLS_TO_REFINE", 1)
    assert "aggregator evaluate compares them" in sections_of(simulated())["methods"]


def test_rounding_hides_nothing():
    shares = [0, 1e-6, 0.5, 1 - 1e-6, 1]
    assert [percent(s, 1) for s in shares] == ["0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]
    assert [text.amount(cost) for cost in (0, 1e-9, 1234.5)] == ["0.00", "<0.0001", "1,234.50"]


@pytest.mark.slow
async def test_it_fits_a_phone_and_cuts_no_name(page):
    names = tuple(f"a-vendor-with-a-very-long-name/model-of-2026-{n:02}" for n in range(8))
    await page.set_content(html_of(simulated(m=8, providers=names)))
    assert await fits_a_phone(page)
    rows = page.locator("#agreement .row")
    assert {line.split()[1] for line in await rows.all_inner_texts()} == set(names)
    assert await rows.evaluate_all("rows => rows.every(r => r.scrollWidth <= r.clientWidth)")
