"""The same answers, true labels and settings give the same results in every front end."""

import json
import re
import shutil
import sys
from dataclasses import dataclass, field
from html import unescape
from pathlib import Path

import numpy as np
import pytest

from aggregator import OnlineEnsemble, TableFit, combine, combine_table, read_recording
from aggregator._display import as_json, percent
from tests.review.sitting import give_labels, on_page

pd = pytest.importorskip("pandas")
service = pytest.importorskip("tests.service.conftest")
start, config, vendors = service.start, service.config, service.vendors

pytestmark = pytest.mark.slow

CLASSES = ["a", "b", "c"]
JOURNAL = "out.csv.journal.db"
N_KNOWN = 120
SERVED = {}
"""The answers that the providers of `aggregator classify` give, by provider and item."""
DOUBLED = []
"""The items that the encoder `doubled` has been given."""


@dataclass
class Case:
    settings: dict = field(default_factory=dict)
    n_items: int = 400
    accuracies: tuple = (0.9, 0.9, 0.9, 0.7)
    """The first three providers copy a shared, poor opinion this often."""
    gaps: float = 0
    has_probabilities: bool = False
    has_features: bool = False
    teaches: bool = True
    seed: int = 0

    def __post_init__(self):
        rng, n = np.random.default_rng(self.seed), self.n_items
        self.providers = [f"p{j}" for j in range(len(self.accuracies))]
        self.truth = rng.choice(3, n, p=[0.6, 0.25, 0.15])
        shared = _noisy(rng, self.truth, 0.6)
        self.votes = np.column_stack(
            [_noisy(rng, shared if j < 3 else self.truth, x) for j, x in enumerate(self.accuracies)]
        )
        noise = rng.random((*self.votes.shape, 3)) + 1.5 * np.eye(3)[self.votes]
        self.probabilities = noise / noise.sum(axis=2, keepdims=True)
        is_gap = rng.random(self.votes.shape) < self.gaps
        is_gap[np.arange(n), rng.integers(len(self.providers), size=n)] = False
        self.votes[is_gap], self.probabilities[is_gap] = -1, np.nan
        self.sizes = (self.truth + rng.normal(0, 0.3, n)).round(3)
        self.known = np.where(np.arange(n) < N_KNOWN, self.truth, -1)
        self.is_crowd = len(self.providers) >= 20

    def frame(self):
        columns = {"id": [f"{self.seed}-{n}" for n in range(self.n_items)], "size": self.sizes}
        columns["gold"] = [CLASSES[k] if k >= 0 else None for k in self.known]
        for j, name in enumerate(self.providers):
            if self.has_probabilities:
                columns |= {f"{name}_{x}": self.probabilities[:, j, k] for k, x in enumerate("abc")}
            else:
                columns[name] = [CLASSES[k] if k >= 0 else None for k in self.votes[:, j]]
        return pd.DataFrame(columns)

    @property
    def label_flags(self):
        if self.teaches:
            return ["--labels-column", "gold", "--chosen-at-random"]
        return ["--truth-column", "gold", "--chosen-at-random"]


def _noisy(rng, classes, share_kept):
    others = rng.integers(3, size=len(classes))
    return np.where(rng.random(len(classes)) < share_kept, classes, others)


CASES = {
    "plain": Case(),
    "probabilities": Case({"method": "refined"}, has_probabilities=True),
    "truth column": Case(teaches=False),
    "class shares": Case({"class_shares": {"a": 0.6, "b": 0.25, "c": 0.15}}, teaches=False),
    "features": Case({"max_error": 0.2}, has_features=True),
    "ties": Case({"method": "vote", "review_below": 0.6}),
    "gaps": Case(gaps=0.3),
    "max_error": Case({"max_error": 0.25}, has_probabilities=True),
    "tiny": Case(n_items=3, accuracies=(0.5,) * 5, teaches=False, seed=1),
    "crowd": Case(accuracies=(0.7,) * 30, gaps=0.9),
    "grades": Case({"ordinal": True}),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@dataclass
class Said:
    """What one front end says. It leaves empty whatever it doesn't show."""

    rows: list | None = None
    """Each row's label, its confidence and whether it needs review."""
    weights: dict | None = None
    audit: dict | None = None


def assert_same(ours, theirs):
    if ours.rows and theirs.rows:
        assert [row[::2] for row in ours.rows] == [row[::2] for row in theirs.rows]
        assert [row[1] for row in ours.rows] == pytest.approx([row[1] for row in theirs.rows])
    if ours.weights and theirs.weights:
        assert ours.weights == pytest.approx(theirs.weights)
    if ours.audit and theirs.audit:
        assert dict(_leaves(ours.audit)) == pytest.approx(dict(_leaves(theirs.audit)))


def _leaves(tree, path=""):
    if isinstance(tree, dict | list):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _leaves(branch, f"{path}/{key}")
    else:
        yield path, tree


def rows_of(frame):
    needs_review = frame.get("needs_review", pd.Series(False, frame.index))
    return list(zip(frame["label"], frame["confidence"], needs_review, strict=True))


def by_arrays(case):
    settings = dict(case.settings)
    if shares := settings.get("class_shares"):
        settings["class_shares"] = list(shares.values())
    fit = combine(
        case.probabilities if case.has_probabilities else case.votes,
        n_classes=3,
        labels=case.known if case.teaches else None,
        features=case.sizes[:, None].astype(np.float32) if case.has_features else None,
        **settings,
        chosen_at_random=True,
    )
    return Said(
        list(zip(np.array(CLASSES)[fit.labels], fit.confidence, fit.needs_review, strict=True)),
        dict(zip(case.providers, fit.weights, strict=True)),
        as_json(fit.audit(case.providers, CLASSES)) if case.teaches else None,
    )


def by_frame(case, **more):
    fit = combine_table(
        case.frame(),
        case.providers,
        classes=CLASSES,
        labels="gold" if case.teaches else None,
        features="size" if case.has_features else None,
        **case.settings,
        **more,
        chosen_at_random=True,
    )
    return Said(rows_of(fit.frame), fit.weights, as_json(fit.audit()) if case.teaches else None)


def run_combine(run, case, *more, source="in.csv", output="out.csv"):
    case.frame().to_csv(source, index=False)
    flags = ["--providers", ",".join(case.providers), "--classes", "a,b,c", *case.label_flags]
    for name, value in case.settings.items():
        flags += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    if case.has_features:
        flags += ["--features", "size"]
    return _succeeded(run("combine", source, "--output", output, *flags, *more))


def __getattr__(name):
    if not re.fullmatch(r"p\d+", name):
        raise AttributeError(name)
    return lambda items: [SERVED[name][item] for item in items]


def encode(items):
    return [[SERVED["size"][item]] if isinstance(item, str) else item for item in items]


def doubled(items):
    DOUBLED.extend(items)
    return 2 * np.array(items)


def configure(case, head=""):
    frame = case.frame()
    frame.to_csv("in.csv", index=False)
    answers = case.probabilities if case.has_probabilities else np.eye(3)[case.votes]
    SERVED["size"] = dict(zip(frame["id"], case.sizes, strict=True))
    lines = [f"classes = {CLASSES}", f'encoder = "{__name__}:encode"', head]
    lines += [f"{k} = {json.dumps(x).replace(':', ' =')}" for k, x in case.settings.items()]
    for j, name in enumerate(case.providers):
        SERVED[name] = dict(zip(frame["id"], answers[:, j], strict=True))
        lines += ["[[providers]]", f'name = "{name}"', f'batch_function = "{__name__}:{name}"']
        lines.append("batch_size = 256")
    Path("providers.toml").write_text("\n".join(lines))
    return "\n".join(lines)


def run_classify(run, case, *more):
    flags = [*case.label_flags, *(["--features"] if case.has_features else []), *more]
    return _succeeded(run("classify", "in.csv", "--column", "id", "--output", "out.csv", *flags))


def _succeeded(outcome):
    code, printed = outcome
    assert code == 0, printed
    return " ".join(printed.split())


def by_evaluate(run, *more):
    printed = _succeeded(run("evaluate", JOURNAL, "--json", *more))
    found, _ = json.JSONDecoder().raw_decode(printed)  # Any caveat follows the JSON.
    return Said(weights=found.get("weights"), audit=found["audit"])


def by_page(run, *flags):
    return on_page(run, lambda client: client.get("progress").json(), *flags)[0]


def check_every_view(run, summary):
    """The summary, `evaluate`, the report and the review page describe the output alike."""
    said, progress = by_evaluate(run), by_page(run)
    _succeeded(run("report", JOURNAL, "--output", "report.html"))
    report = " ".join(unescape(re.sub("<[^>]+>", "", Path("report.html").read_text())).split())
    output, audit = pd.read_csv("out.csv"), said.audit
    for name, weight in re.findall(r"(p\d+) (-?\d\.\d\d)\b", summary.partition("Weights:")[2]):
        assert f"{said.weights[name]:.2f}" == weight
        # With several questions, the report shows each one's weights and not their mean.
        assert "questions" in audit or f"{said.weights[name]:.3f}" in report
    if audit["accepted"] is not None:
        assert progress["doubtful"] == output.filter(like="needs_review").any(axis=1).sum()
    assert progress["accuracy"] == (audit["accuracy"] and pytest.approx(audit["accuracy"]))
    if accuracy := audit["accuracy"]:
        value, low, high = (percent(accuracy[key], 1) for key in ("value", "low", "high"))
        for text in summary, report:
            assert f"right {value}" in text or f"wholly right in {value}" in text
            has_interval = accuracy["low"] < accuracy["high"]
            assert (f"{low} to {high}" in text) == has_interval
    if best := audit["best_provider"]:
        for text in summary, " ".join(progress["findings"]):
            assert f"best provider, '{best}', is {100 * audit['lead']['value']:+.1f}" in text
        assert f"best single provider is {best}," in report
    return Said(rows_of(output) if "label" in output else None, said.weights, audit)


@every_case
def test_arrays_and_frames_agree(case):
    # `combine` is the papers' methods on an array, so it never pools a crowd.
    assert_same(by_arrays(case), by_frame(case, pool=False))


@pytest.mark.parametrize("name", [name for name in CASES if name != "class shares"])
def test_the_combine_command_and_its_views_agree_with_python(run, name):
    summary = run_combine(run, CASES[name])
    assert_same(check_every_view(run, summary), by_frame(CASES[name]))


@pytest.mark.parametrize("name", [name for name in CASES if not CASES[name].gaps])
def test_the_classify_command_and_its_views_agree_with_python(run, name):
    configure(CASES[name])
    summary = run_classify(run, CASES[name])
    assert_same(check_every_view(run, summary), by_arrays(CASES[name]))


@pytest.mark.parametrize("name", ["truth column", "class shares", "ties"])
def test_the_accuracy_is_that_of_the_labels_that_were_given(run, name):
    case = Case(CASES[name].settings, teaches=False)
    case.known = case.truth
    configure(case)
    run_classify(run, case)
    is_right = pd.read_csv("out.csv").eval("label == gold")
    assert by_evaluate(run).audit["accuracy"]["value"] == pytest.approx(is_right.mean())


@pytest.mark.parametrize("name", ["plain", "crowd", "features"])
def test_earlier_files_count_in_every_view(run, name):
    earlier = Case(**{key: vars(CASES[name])[key] for key in ("accuracies", "gaps")}, seed=5)
    run_combine(run, earlier, source="old.csv", output="old.out.csv")
    alone = run_combine(run, CASES[name], output="alone.csv")
    summary = run_combine(run, CASES[name], "--learn-from", "old.out.csv.journal.db")
    assert summary.partition("Labels:")[2][:200] != alone.partition("Labels:")[2][:200]
    check_every_view(run, summary)


def easy_to_learn():
    """The local model can tell most of these items' classes from their sizes."""
    case = Case({"max_error": 0.2}, n_items=1200, accuracies=(1, 1, 1, 1))
    case.votes[:] = case.truth[:, None]
    case.sizes = case.truth + np.random.default_rng(0).normal(0, 0.2, 1200)
    return case


def test_the_local_model_counts_in_every_view(run):
    configure(case := easy_to_learn(), "local_model = true")
    summary = run_classify(run, case)
    assert pd.read_csv("out.csv")["local"].sum() > 300
    check_every_view(run, summary)


@pytest.mark.parametrize("kind", ["features", "local model", "earlier files", "crowd"])
def test_after_new_labels_the_page_says_what_the_next_run_will(run, kind):
    case = easy_to_learn() if kind == "local model" else Case(has_features=kind == "features")
    case, flags = Case(accuracies=(0.7,) * 30, gaps=0.9) if kind == "crowd" else case, []
    case.known[:] = -1
    # The reviewer disagrees with the providers about one class, so the labels change the fit.
    given = np.where(case.truth == 2, 1, case.truth)
    if kind == "earlier files":
        run_combine(run, Case(seed=5), source="old.csv", output="old.out.csv")
        flags = ["--learn-from", "old.out.csv.journal.db"]
    configure(case, "local_model = true" if kind == "local model" else "")
    run_job = run_combine if kind == "crowd" else run_classify
    run_job(run, case, *flags)
    before = read_recording(JOURNAL).local
    progress, _ = on_page(run, lambda client: give_labels(client, lambda n: CLASSES[given[n]], 90))
    if kind == "local model":
        assert not np.allclose(before, read_recording(JOURNAL).local, equal_nan=True)
    said = check_every_view(run, run_job(run, case, *flags))
    assert progress["accuracy"] == pytest.approx(said.audit["accuracy"])


def test_a_report_needs_nothing_but_the_journal(run):
    run_combine(run, Case(seed=5), source="old.csv", output="old.out.csv")
    run_combine(run, CASES["features"], "--learn-from", "old.out.csv.journal.db")
    before = by_evaluate(run)
    for path in Path().iterdir():
        if path.name != JOURNAL:
            path.unlink()
    assert by_evaluate(run) == before


def test_with_features_a_report_measures_the_output_until_the_job_runs_again(run):
    case = Case(has_features=True)
    case.known[:] = -1
    run_combine(run, case)
    written = pd.read_csv("out.csv")["label"]
    run("review", "out.csv", "--export", "sheet.csv", "--count", "20")
    sheet = pd.read_csv("sheet.csv")
    rows = sheet["id"].str.removeprefix("0-").astype(int).to_numpy()
    truth = np.array(CLASSES)[case.truth[rows]]
    sheet.assign(true_label=truth).to_csv("sheet.csv", index=False)
    run("review", "out.csv", "--import", "sheet.csv")
    accuracy = by_evaluate(run).audit["accuracy"]
    assert accuracy["low"] < np.mean(written == np.array(CLASSES)[case.truth]) < accuracy["high"]
    assert "as it was written" in run("evaluate", JOURNAL)[1]
    run_combine(run, case)
    assert "as it was written" not in run("evaluate", JOURNAL)[1]


def test_a_page_that_lacks_the_features_says_when_its_figures_fall_behind(run):
    case = Case(has_features=True)
    case.known[:] = -1
    configure(case)
    run_classify(run, case)
    case.frame()[:200].to_csv("part.csv", index=False)

    def work(client):
        before = give_labels(client, lambda n: CLASSES[case.truth[n]], 30)
        client.post("output").raise_for_status()
        return [" ".join(each["findings"]) for each in (before, client.get("progress").json())]

    (before, after), _ = on_page(run, work, "--input", "part.csv")
    assert ("as it was written" in before, "as it was written" in after) == (True, False)


def test_after_writing_the_page_describes_the_new_output(run):
    configure(case := CASES["plain"])
    run_classify(run, case)
    before = by_evaluate(run).audit
    text = configure(Case({"method": "vote"}))
    kept = [x for x in text.split("[[providers]]") if f'"{before["best_provider"]}"' not in x]
    Path("providers.toml").write_text("[[providers]]".join(kept))

    def work(client):
        client.post("output").raise_for_status()
        return client.get("progress").json()

    progress, after = on_page(run, work)[0], by_evaluate(run).audit
    assert progress["accuracy"] == pytest.approx(after["accuracy"])
    assert f"best provider, '{after['best_provider']}'" in " ".join(progress["findings"])
    assert after["best_provider"] != before["best_provider"]
    _succeeded(run("report", JOURNAL, "--output", "report.html"))
    assert "<dt>Providers</dt><dd>3<" in Path("report.html").read_text()


def test_rows_of_a_truth_column_count_among_those_for_review(run):
    case = Case({"max_error": 0.1}, accuracies=(0.6,) * 7, teaches=False)
    case.known[:] = case.truth
    said = check_every_view(run, run_combine(run, case))
    share = pd.read_csv("out.csv")["needs_review"].mean()
    assert 0 < share < 1
    assert said.audit["accepted"] == pytest.approx(1 - share)


def test_a_command_that_fails_leaves_the_settings_that_decided_the_output(run):
    configure(case := CASES["truth column"])
    run_classify(run, case)
    before = run("evaluate", JOURNAL)
    SERVED["size"] = {}  # The encoder now fails.
    flags = ["--column", "id", "--output", "out.csv", *case.label_flags]
    assert run("classify", "in.csv", *flags, "--features", "--method", "vote")[0] == 2
    assert run("review", "out.csv", "--max-error", "0.3", "--input", "gone.csv")[0] == 2
    assert run("evaluate", JOURNAL) == before


def test_an_earlier_files_labels_measure_nothing_in_any_view(run):
    easy = Case(accuracies=(0.6,) * 7, seed=5)
    run_combine(run, easy, source="old.csv", output="old.out.csv")
    case = Case({"max_error": 0.3}, accuracies=(0.2,) * 7)
    case.known[:] = -1
    summary = run_combine(run, case, "--learn-from", "old.out.csv.journal.db")
    audit = check_every_view(run, summary).audit
    assert (audit["labels"], audit["accuracy"], audit["accepted"]) == (0, None, 0)
    assert pd.read_csv("out.csv")["needs_review"].all()


@pytest.mark.parametrize("seed", range(6))
def test_the_scorecard_and_the_audit_give_a_provider_one_accuracy(seed):
    case = Case(accuracies=(0.9, 0.9, 0.9, 0.55), seed=seed)
    fit = combine(case.votes, labels=case.known, chosen_at_random=True)
    card, audit = fit.scorecard(), fit.audit()
    assert next(iter(card.providers)) == audit.best_provider
    for name, score in card.providers.items():
        assert score.estimated_accuracy == pytest.approx(audit.provider_accuracy[name].value)


def test_the_table_of_methods_scores_only_rows_that_got_a_label(run):
    configure(case := Case({"min_answers": 4}, has_probabilities=True, teaches=False))
    SERVED["p3"] |= {item: [-1, 0, 0] for item in list(SERVED["p3"])[::2]}
    assert run("classify", "in.csv", "--column", "id", "--output", "out.csv", *case.label_flags)[0]
    found = json.loads(run("evaluate", JOURNAL, "--json")[1])
    assert found["audit"]["labels"] == N_KNOWN / 2
    assert found["methods"]["sml"]["accuracy"] == pytest.approx(found["audit"]["accuracy"]["value"])


def test_a_flag_replaces_one_setting_and_another_method_is_shown_apart(run):
    configure(case := CASES["class shares"])
    run_classify(run, case)
    own = by_evaluate(run).audit["accuracy"]["value"]
    other = by_evaluate(run, "--method", "vote", "--max-error", "0.3")
    text = _succeeded(run("evaluate", JOURNAL, "--method", "vote"))
    _succeeded(run("report", JOURNAL, "--method", "vote", "--output", "report.html"))
    assert own != other.audit["accuracy"]["value"]
    assert re.search(r"right (\S+)", text)[1] == f"{own:.1%}"
    assert f"<dt>Accuracy</dt><dd>{own:.1%}" in Path("report.html").read_text()
    assert (
        by_evaluate(run, "--method", "vote", "--method", "refined").audit["accuracy"]["value"]
        == own
    )
    run_classify(run, case, "--method", "vote", "--max-error", "0.3")
    assert_same(other, by_evaluate(run))


@pytest.mark.parametrize("run_job", [run_classify, run_combine])
def test_a_limit_that_is_given_to_review_is_kept_until_a_flag_replaces_it(run, run_job):
    configure(case := CASES["plain"])
    run_job(run, case)
    assert run("review", "out.csv", "--max-error", "7", "--export", "sheet.csv")[0] == 2
    on_page(run, lambda client: client.post("output").raise_for_status(), "--max-error", "0.4")
    expected = by_arrays(Case({"max_error": 0.4}))
    assert_same(by_evaluate(run), expected)
    for _ in range(2):
        summary = run_job(run, case)
        assert "keeps the --max-error of 0.4" in summary
    assert_same(check_every_view(run, summary), expected)
    assert "keeps the --max-error" not in run_job(run, case, "--max-error", "0.3")
    assert_same(by_evaluate(run), by_arrays(Case({"max_error": 0.3})))


def test_the_page_uses_a_named_encoder_unless_the_journal_came_from_elsewhere(run, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    spec = f"{__name__}:doubled"
    summary = run_combine(run, CASES["features"], "--encoder", spec)
    check_every_view(run, summary)
    written = Path("out.csv").read_bytes()

    def write(client):
        Path("out.csv").unlink(missing_ok=True)
        return client.post("output")

    assert on_page(run, write)[0].is_success
    assert Path("out.csv").read_bytes() == written
    Path(shutil.copy(JOURNAL, "copy.db")).replace(JOURNAL)
    DOUBLED.clear()
    assert "name it with --encoder" in on_page(run, write)[0].text
    assert not DOUBLED
    assert on_page(run, write, "--encoder", spec)[0].is_success
    assert Path("out.csv").read_bytes() == written


def test_an_export_keeps_a_truth_column_from_teaching(run):
    run_combine(run, CASES["truth column"])
    run("export", JOURNAL, "--output", "answers.npz")
    exported = json.loads(run("evaluate", "answers.npz", "--json")[1])
    assert_same(Said(weights=exported["weights"], audit=exported["audit"]), by_evaluate(run))


@pytest.mark.parametrize("states_votes", [False, True])
def test_a_provider_whose_probabilities_tie_has_one_accuracy(run, states_votes):
    case = Case(has_probabilities=True)
    case.probabilities[:, 3] = 1 / 3
    arrays = {"probs": case.probabilities, "truth": case.truth}
    arrays |= {"votes": case.votes} if states_votes else {}
    np.savez("answers.npz", providers=case.providers, classes=CLASSES, **arrays)
    found = json.loads(run("evaluate", "answers.npz", "--json", "--method", "sml")[1])
    right = np.mean(case.truth == (case.votes[:, 3] if states_votes else 0))
    assert found["by_provider"]["p3"]["accuracy"] == right
    assert found["audit"]["provider_accuracy"]["p3"]["value"] == right


def test_several_questions_agree_with_each_alone(run):
    case = CASES["plain"]
    flags = ["--multi-label", "--max-error", "0.2"]
    said = check_every_view(run, run_combine(run, case, *flags))
    output = pd.read_csv("out.csv")
    for k, name in enumerate(CLASSES):
        known = np.where(case.known < 0, -1, case.known == k)
        alone = combine((case.votes == k) * 1, labels=known, max_error=0.2, chosen_at_random=True)
        assert output[f"p_{name}"].tolist() == pytest.approx(alone.probabilities[:, 1])
        audit = as_json(alone.audit(case.providers, ["no", "yes"])) | {"cheapest": None}
        assert_same(Said(audit=said.audit["questions"][name]), Said(audit=audit))


@pytest.mark.parametrize("name", ["plain", "probabilities", "ties", "gaps", "crowd", "grades"])
def test_a_saved_state_decides_the_jobs_rows_as_the_job_did(run, name):
    # These are more items than a stream keeps, so a refit would decide a little differently.
    given = {key: vars(CASES[name])[key] for key in Case.__dataclass_fields__}
    case = Case(**given | {"n_items": 4500})
    run_combine(run, case, "--save-state", "state.npz")
    again = TableFit.predict_saved("state.npz", case.frame(), case.providers)
    # A state holds no items, so it can't give a reviewed row its true label.
    written = rows_of(pd.read_csv("out.csv"))[N_KNOWN:]
    assert_same(Said(rows_of(again)[N_KNOWN:]), Said(written))
    if not case.is_crowd and not case.gaps:
        stream = OnlineEnsemble.load("state.npz")
        answers = case.probabilities if case.has_probabilities else np.eye(3)[case.votes]
        items = (dict(zip(case.providers, item, strict=True)) for item in answers[N_KNOWN:500])
        rows = [(x.label, x.confidence, x.needs_review) for x in map(stream.predict, items)]
        assert_same(
            Said(rows, stream.weights), Said(written[: len(rows)], by_evaluate(run).weights)
        )


async def serve_and_label(client, case):
    """Return what the service served for the labelled items, its audit and its scorecard."""
    results = await client.classify(*case.frame()["id"])
    labels = [
        {"ticket": result["ticket"], "label": CLASSES[k], "chosen_at_random": True}
        for result, k in zip(results, case.truth[:N_KNOWN], strict=False)
    ]
    await client.post("/labels", json={"labels": labels})
    figures = [(await client.get(route)).json() for route in ("/audit", "/scorecard")]
    return [result["label"] for result in results[:N_KNOWN]], *figures


@pytest.mark.parametrize("name", ["plain", "probabilities", "ties", "class shares", "grades"])
async def test_the_service_measures_what_it_served(run, start, name):
    case = CASES[name]
    client = await start(configure(case, f'record = "{JOURNAL}"'), max_batch=1000)
    served, audit, card = await serve_and_label(client, case)
    # A stream decides each item by what it knew then. So the labels that it served differ from a
    # whole file's, and its audit scores those. The providers are measured just as in a file.
    is_right = np.array(served) == np.array(CLASSES)[case.truth[:N_KNOWN]]
    assert audit["accuracy"]["value"] == pytest.approx(is_right.mean())
    whole = by_arrays(Case(case.settings, has_probabilities=case.has_probabilities)).audit
    recorded = by_evaluate(run).audit
    for key in "labels", "provider_accuracy", "best_provider":
        assert_same(Said(audit={key: audit[key]}), Said(audit={key: whole[key]}))
    for key in "labels", "accuracy", "recall", "provider_accuracy", "best_provider", "lead":
        assert_same(Said(audit={key: audit[key]}), Said(audit={key: recorded[key]}))
    evaluated = json.loads(run("evaluate", JOURNAL, "--json")[1])
    assert evaluated["method"] == case.settings.get("method", "refined")
    for provider, measured in audit["provider_accuracy"].items():
        interval = card["providers"][provider]["accuracy_interval"]
        assert interval == pytest.approx([measured["low"], measured["high"]])


async def test_the_live_scorecard_counts_a_reviewers_labels_before_any_audit(run, start):
    case = CASES["plain"]
    client = await start(configure(case, f'record = "{JOURNAL}"'), max_batch=1000)
    ids = case.frame()["id"].tolist()
    await client.classify(*ids, ids=ids)
    await client.get("/report")  # It writes out whatever has yet to be recorded.
    flags = "--input", "in.csv", "--id-column", "id", "--column", "id"

    def label(page):
        return give_labels(page, lambda n: CLASSES[case.truth[n]], 20)

    progress, _ = on_page(run, label, *flags, output=JOURNAL)
    assert (await client.get("/scorecard")).json()["labels"] == 20
    assert (await client.get("/audit")).json()["accuracy"] == pytest.approx(progress["accuracy"])
