import json
from pathlib import Path

import numpy as np
import pytest

from aggregator.job.local.rounds import LocalRounds
from tests.job.panel import read_output, write_input
from tests.local.world import CLASSES, World, configure
from tests.review.looking import every_row, opened

JOURNAL = "out.csv.journal.db"


@pytest.fixture
def world(run):
    configure()
    write_input(range(1200))
    return World()


@pytest.fixture
def classify(run, world):
    def classify(*more, output="out.csv"):
        world.calls.clear()
        code, printed = run("classify", "in.csv", "--column", "text", "--output", output, *more)
        assert code == 0, printed
        return printed

    return classify


def at_home(path="out.csv"):
    return {int(row["id"]) for row in read_output(path) if row["local"] == "true"}


def accuracy(world, path="out.csv"):
    rows = read_output(path)
    return world.accuracy([row["label"] for row in rows], [int(row["id"]) for row in rows])


@pytest.mark.slow
def test_a_job_keeps_rows_at_home_and_a_rerun_changes_nothing(world, classify, run):
    configure('local_model = true\nledger = "ledger.db"')
    printed, kept = classify(), at_home()
    assert kept == set(range(1200)) - world.sent_to()
    assert len(kept) > 600
    assert accuracy(world) > 0.98
    assert f"the local model answered {len(kept)} rows" in printed
    assert f"{len(kept)} items stayed at home" in run("ledger", "ledger.db")[1]
    written = Path("out.csv").read_bytes()
    for flags in ([], ["--no-calls"]):
        classify(*flags)
        assert (world.calls, Path("out.csv").read_bytes()) == ({}, written)
    assert "0 calls" in classify("--dry-run")
    assert run("report", JOURNAL, "--output", "report.html")[0] == 0
    assert f"{len(kept)} of 1,200 items stayed at home" in Path("report.html").read_text()
    assert "local model" in run("evaluate", JOURNAL)[1]
    with opened() as project:
        assert set(every_row(project, provider="(local model)")) == kept


@pytest.mark.slow
def test_turning_it_off_asks_about_the_rows_that_stayed(world, classify):
    classify()
    kept = at_home()
    configure("")
    classify()
    assert world.sent_to() == kept
    assert "local" not in read_output()[0]


def test_the_rows_that_are_sent_later_are_the_doubtful_ones(classify):
    world = World(spread=1.5)
    classify()
    ordered = world.features[:1200, :3].copy()
    ordered.sort(axis=1)
    is_close = (ordered[:, 2] - ordered[:, 1] < 0.5).nonzero()[0]
    assert len(set(is_close) & at_home()) < 0.15 * len(is_close)
    assert len(at_home()) > 300


def test_a_file_sorted_by_class_and_with_repeats_fares_as_well(world, classify):
    write_input(sorted([*range(1200), *range(200)], key=lambda n: world.truth[n]))
    classify()
    assert not at_home() & world.sent_to()
    assert (len(at_home()) > 600, accuracy(world) > 0.98) == (True, True)


@pytest.mark.parametrize(("n_rows", "spread", "why"), [(80, 1, "needs 500"), (700, 100, "can't")])
def test_a_job_says_why_nothing_stayed_at_home(classify, n_rows, spread, why):
    world = World(spread=spread)
    write_input(range(n_rows))
    assert why in classify()
    assert len(world.sent_to()) == n_rows


@pytest.mark.slow
def test_a_required_provider_sees_every_row_and_frugal_mode_thins_the_rest(world, classify):
    configure("local_model = true\nfrugal = true", first="required = true")
    classify()
    assert len(world.sent_to("p0")) == 1200
    assert len(world.sent_to("p1", "p2")) < 600
    assert accuracy(world) > 0.97


@pytest.mark.slow
def test_a_saved_model_serves_the_next_file_unless_the_providers_have_drifted(world, classify):
    configure('[local_model]\nfile = "model.npz"')
    classify()
    write_input(range(1200, 1600))
    classify(output="second.csv")
    assert len(at_home("second.csv")) > 300
    world.truth[1600:] = (world.truth[1600:] + 1) % 3
    write_input(range(1600, 2000))
    classify(output="third.csv")
    assert accuracy(world, "third.csv") > 0.98


def test_a_saved_model_answers_a_file_that_nobody_may_see(world, classify):
    classify()
    classify("--save-state", "state.npz")
    configure('[local_model]\nfile = "state.npz.local.npz"')
    write_input(range(1200, 1300))
    classify("--sensitivity", "3", output="secret.csv")
    assert (world.calls, len(at_home("secret.csv"))) == ({}, 100)
    assert accuracy(world, "secret.csv") > 0.95


@pytest.mark.slow
def test_reviewed_rows_keep_their_labels_and_the_audit_covers_the_local_model(world, classify, run):
    classify()
    kept = at_home()
    said = {n: CLASSES[(world.truth[n] + (n in kept and n % 12 == 0)) % 3] for n in range(1200)}
    rows = (f"{n},item {n},{said[n] * (n % 6 == 0)}\n" for n in range(1200))
    Path("in.csv").write_text("id,text,true\n" + "".join(rows))
    classify("--labels-column", "true", "--chosen-at-random")
    assert not world.calls
    assert all(row["label"] == row["true"] for row in read_output() if row["true"])
    audit = json.loads(run("evaluate", JOURNAL, "--json")[1])["audit"]
    assert audit["accuracy"]["high"] < 0.85


@pytest.mark.slow
@pytest.mark.parametrize("head", ["", "local_model = true"])
def test_features_give_a_job_better_labels(classify, run, head):
    world = World()
    world.mistakes = np.random.default_rng(0).choice(3, (3000, 3), p=[0.65, 0.175, 0.175])
    configure(f'method = "refined"\n{head}')
    Path("in.csv").write_text("id,text\n" + "".join(f"{n},item {n}\n" for n in range(900)) + "900,")
    classify(output="plain.csv")
    classify("--features")
    *rows, empty = read_output()
    before, after = (
        world.accuracy([row["label"] for row in each], range(900))
        for each in (read_output("plain.csv")[:900], rows)
    )
    assert (after > before + 0.05, empty["label"]) == (True, "")
    code, printed = run("evaluate", JOURNAL)
    assert code == 0
    assert "leave out the --features" not in printed


def test_an_earlier_files_labels_measure_nothing_with_or_without_features(world, classify):
    configure("")
    rows = (f"{n},item {n},{CLASSES[world.truth[n]]}\n" for n in range(100))
    Path("in.csv").write_text("id,text,true\n" + "".join(rows))
    classify("--labels-column", "true", "--chosen-at-random", output="first.csv")
    write_input(range(100, 400))
    earlier = "--learn-from", "first.csv.journal.db"
    assert "The labels are right" not in classify(*earlier)
    assert "The labels are right" not in classify(*earlier, "--features")


@pytest.mark.slow
def test_a_later_job_reuses_the_providers_answers_but_not_the_local_models(world, classify):
    configure()
    classify()
    kept = at_home()
    n_paid = 3 * (len(read_output()) - len(kept))
    configure("")
    printed = classify("--learn-from", "out.csv.journal.db", output="next.csv")
    assert kept
    assert f"{n_paid:,} answers from earlier jobs are reused" in printed
    assert f"This run made {3 * len(kept):,} calls" in printed


@pytest.mark.slow
def test_a_required_provider_that_disagrees_has_the_others_asked(world, classify):
    configure(first="required = true")
    classify()
    odd = sorted(at_home())[:5]
    world.truth[odd] = (world.truth[odd] + 1) % 3
    Path("out.csv.journal.db").unlink()
    classify("--overwrite")
    rows = read_output()
    assert set(odd) <= world.sent_to("p1")
    assert world.accuracy([rows[n]["label"] for n in odd], odd) >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("n_new", [300, 900])
@pytest.mark.parametrize("has_drifted", [False, True])
def test_added_rows_are_checked_by_themselves(world, classify, n_new, has_drifted):
    classify()
    new = range(1200, 1200 + n_new)
    world.truth[1200:][(world.truth[1200:] == 1) & has_drifted] = 0
    write_input(range(new.stop))
    printed, rows = classify(), read_output()[1200:]
    assert world.accuracy([row["label"] for row in rows], new) > 0.97
    assert (
        ("have changed" in printed) == (not at_home() & set(new)) == (has_drifted and n_new < 500)
    )
    classify()
    assert (world.calls, read_output()[1200:]) == ({}, rows)


@pytest.mark.slow
def test_a_mild_change_in_added_rows_is_found_by_further_checks(world, classify):
    classify()
    world.truth[1200::8] = (world.truth[1200::8] + 1) % 3
    write_input(range(2100))
    classify()
    assert world.accuracy([row["label"] for row in read_output()[1200:]], range(1200, 2100)) > 0.96


def test_a_small_file_is_checked_too(world, classify):
    configure('[local_model]\nfile = "model.npz"')
    classify()
    world.truth[1200:][world.truth[1200:] == 1] = 0
    write_input(range(1200, 1300))
    classify(output="small.csv")
    assert not at_home("small.csv")


@pytest.mark.slow
def test_the_ledger_learns_of_rows_that_a_stopped_run_kept(world, classify, run, monkeypatch):
    configure('local_model = true\nledger = "ledger.db"')

    async def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LocalRounds, "_send_the_rest", stop)
        assert run("classify", "in.csv", "--column", "text", "--output", "out.csv")[0] == 130
    classify()
    assert f"{len(at_home())} items stayed at home" in run("ledger", "ledger.db")[1]


def test_a_question_that_nobody_answers_leaves_the_local_model_idle(world, run):
    tables = "".join(f'[[questions]]\nname = "{name}"\nclasses = {CLASSES}\n' for name in "ab")
    each = '[[providers]]\nname = "{}"\nfunction = "{}"\nquestions.{} = "@"\n'
    providers = each.format("p", "tests.local.world:p0", "a") + each.format(
        "q", "builtins:len", "b"
    )
    Path("providers.toml").write_text(f"local_model = true\n{tables}{providers}")
    write_input(range(520))
    _, printed = run(
        "classify", "in.csv", "--column", "text", "--output", "out.csv", "--max-wait", 0
    )
    assert "the local model answers nothing" in printed
    assert {row["a_label"] for row in read_output()} == set(CLASSES)


def test_the_setting_at_the_end_of_the_file_is_sent_to_the_top(world, run):
    configure("", first="local_model = true")
    code, printed = run("classify", "in.csv", "--column", "text", "--output", "out.csv")
    assert (code, "above the first [[providers]]" in printed) == (2, True)
