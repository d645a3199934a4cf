"""No job of a chain pays for an answer that another has, or forgets who has seen an item."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from aggregator import Aggregator, read_recording
from tests import questions
from tests.formats.making import write_key
from tests.job import panel
from tests.job.chain import asked, calls_about, journal, remove
from tests.job.panel import DATA, configure, read_output, write_rows
from tests.job.test_compare import propose
from tests.job.test_pilot import review
from tests.job.test_versions import CHAT, edit, say
from tests.job.test_what_leaves import trust_all_but_p3


@pytest.fixture
def two_days(jobs):
    configure(each="price = 0.5")
    jobs.classify("a", range(20))
    jobs.classify("b", range(15, 40), "a")


def test_only_new_items_are_paid_for(jobs, two_days):
    assert asked() == calls_about(range(20, 40))
    remove("a")
    rows, files = [*range(50), 3], {path: path.read_bytes() for path in Path().glob("*.db")}
    assert "In all, 30 calls, costing 15.00" in jobs.classify("c", rows, "b", "--dry-run")
    assert {path: path.read_bytes() for path in Path().glob("*.db")} == files
    assert not Path(journal("c") + ".key").exists()
    printed = jobs.classify("c", rows, "b")
    assert asked() == calls_about(range(40, 50))
    assert "120 answers from earlier jobs are reused" in printed
    recording = read_recording(journal("c"))
    np.testing.assert_allclose(recording.answers, DATA.probabilities[rows, :3])
    assert np.nansum(recording.cost) == 15
    assert "reused" not in jobs.classify("c", rows, "b")


@pytest.mark.slow
def test_the_same_file_each_day_does_not_fill_the_journal(jobs):
    for day in range(6):
        jobs.classify(f"d{day}", range(1000), [f"d{day - 1}"] if day else [])
    first, last = (Path(journal(name)).stat().st_size for name in ("d1", "d5"))
    assert last < 1.1 * first


def test_another_version_is_asked_and_the_first_can_return(jobs, two_days):
    edit("providers.toml", ":p0", ":p3")
    assert jobs.classify("c", range(10), "b").count("were given under other settings") == 1
    assert asked() == calls_about(range(10), ["p3"])
    assert "other settings" not in jobs.classify("d", range(12), "c")
    assert asked() == calls_about([10, 11], ["p3"])
    edit("providers.toml", ":p3", ":p0")
    jobs.classify("e", range(40), "d")
    assert not asked()
    np.testing.assert_allclose(read_recording(journal("e")).answers, DATA.probabilities[:40, :3])


def test_a_version_that_a_job_replaced_is_reused_only_as_itself(jobs, two_days):
    edit("providers.toml", ":p0", ":p3")
    jobs.classify("a", range(20), "", "--ask-again")
    for name, function in (("c", 3), ("d", 0)):
        jobs.classify(name, range(10), "b")
        assert not asked()
        given = read_recording(journal(name)).answers[:, 0]
        np.testing.assert_allclose(given, DATA.probabilities[:10, function])
        configure(each="price = 0.5")


def test_kept_answers_count_as_the_new_versions_from_then_on(jobs, two_days):
    edit("providers.toml", ":p0", ":p3")
    jobs.classify("c", range(10), "b", "--keep-answers")
    assert not asked()
    jobs.classify("d", range(40), "c")
    assert not asked()


def test_a_failure_is_asked_again(jobs):
    configure(each="retries = 0")
    panel.down.add("p1")
    jobs.classify("a", range(3), "", "--max-wait", 0, code=1)
    panel.down.clear()
    jobs.classify("b", range(3), "a")
    assert asked() == calls_about(range(3), ["p1"])


def test_an_abstention_is_not_asked_again(jobs, respx_mock):
    Path("providers.toml").write_text(
        CHAT.format(head="") + 'drop_labels = ["unsure"]\nlabels = ["ham", "spam", "unsure"]'
    )
    vendor = say(respx_mock.post(), "unsure")
    jobs.classify("a", range(3), code=1)
    jobs.classify("b", range(3), "a", code=1)
    assert vendor.call_count == 3


def test_a_prompt_that_changes_after_the_classes_did_is_another_version(jobs, respx_mock):
    Path("providers.toml").write_text(CHAT.format(head=""))
    edit("providers.toml", "max_tokens = 9", 'descriptions = { spam = "Adverts" }')
    vendor = say(respx_mock.post(), "ham")
    jobs.classify("a", range(4))
    edit("providers.toml", "spam", "junk")
    edit("providers.toml", "classes =", 'renamed_classes = { spam = "junk" }\nclasses =')
    jobs.classify("b", range(2), "a")
    assert vendor.call_count == 4
    edit("providers.toml", "Adverts", "Fraud")
    jobs.classify("c", range(4), "b")
    assert vendor.call_count == 8


def test_answers_follow_a_merge_and_a_new_order(jobs, two_days):
    configure(classes=["new", "c1", "c0"], head='renamed_classes = { c2 = "new", c3 = "new" }')
    jobs.classify("c", range(10), "b")
    assert not asked()
    given = DATA.probabilities[:10, :3]
    expected = np.stack([given[..., 2] + given[..., 3], given[..., 1], given[..., 0]], axis=2)
    np.testing.assert_allclose(read_recording(journal("c")).answers, expected)


def test_only_a_provider_that_can_name_an_added_class_is_asked_again(jobs):
    configure(classes=panel.CLASSES[:3], each='label_map = { c3 = "c2" }')
    jobs.classify("a", range(10))
    configure()
    edit("providers.toml", ':p1"', ':p1"\nlabel_map = { c3 = "c2" }')
    jobs.classify("b", range(5), "a")
    assert asked() == calls_about(range(5), ["p0", "p2"])
    jobs.classify("a", range(10))  # It keeps its old answers, which still don't know the class.
    jobs.classify("c", range(10), "b")
    assert asked() == calls_about(range(5, 10), ["p0", "p2"])


@pytest.mark.parametrize("kind", ["tags", "both"])
def test_several_questions_are_reused_together(jobs, kind):
    questions.configure(kind)
    jobs.classify("a", range(30))
    jobs.classify("b", range(30, 40), "a")
    jobs.classify("fresh", range(40))
    questions.calls.clear()
    jobs.classify("c", range(40), "b")
    assert not questions.calls
    assert read_output("c.csv") == read_output("fresh.csv")


def test_a_new_question_is_asked_and_a_dropped_one_costs_nothing(jobs):
    questions.configure("both", questions=questions.QUESTIONS[:1])
    jobs.classify("a", range(10))
    for name, before, asked_now, n_calls in (("b", "a", [1, 0], 30), ("c", "b", [1], 0)):
        questions.configure("both", questions=[questions.QUESTIONS[n] for n in asked_now])
        questions.calls.clear()
        jobs.classify(name, range(10), before)
        assert questions.calls.total() == n_calls


def test_the_answers_of_a_table_are_never_a_providers(jobs, run):
    write_rows(
        "t.csv", [{"text": f"item {n}", "p0": f"c{n % 4}", "p1": f"c{n % 4}"} for n in range(9)]
    )
    assert run("combine", "t.csv", "--providers", "p0,p1", "--output", "a.csv")[0] == 0
    jobs.classify("b", range(9), "a", "--keep-answers")
    assert asked() == calls_about(range(9))


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_old_journals_answers_are_reused_only_if_the_user_vouches_for_them(jobs, version):
    shutil.copy(Path(__file__).parents[1] / "formats" / version / "journal.db", journal("a"))
    write_key()
    configure(head='key_file = "zeros"')
    assert "add --keep-answers" in jobs.classify("b", range(5), "a")
    assert asked() == calls_about(range(5))
    jobs.classify("c", range(5), "a", "--keep-answers")
    assert not asked()


def test_max_providers_counts_everyone_who_has_seen_an_item(jobs):
    jobs.classify("a", range(10))
    configure(5, head="max_providers = 4")
    edit("providers.toml", 'name = "p0"', 'name = "other"')
    edit("providers.toml", ":p0", ":p4")
    edit("providers.toml", ":p1", ":p0")
    jobs.classify("b", range(20, 30), "a")
    remove("a")
    jobs.classify("c", range(10), "b")
    # Three have seen each item. One of those may be asked again, and one more may join them.
    joined = [n for name, n in asked() if name != "p0"]
    assert asked() >= calls_about(range(10), ["p0"])
    assert (sorted(joined), panel.calls.total()) == (list(range(10)), 20)
    jobs.classify("d", range(10), "c")
    assert not asked()


def test_max_providers_needs_the_key(jobs):
    jobs.classify("a", range(10))
    Path(journal("a") + ".key").unlink()
    assert "are not reused" in jobs.classify("b", range(10), "a")
    configure(head="max_providers = 2")
    assert "can't count who has seen them" in jobs.classify("c", range(10), "a", code=2)


@pytest.mark.slow
def test_rows_that_frugal_mode_finished_stay_finished_and_teach_nothing(jobs):
    configure(5, head="frugal = true")
    jobs.classify("a", range(1000))
    before, made = read_recording(journal("a")), asked()
    assert before.selective.sum() > 100
    jobs.classify("b", range(1000), "a")
    assert not asked()
    assert (read_recording(journal("b")).selective == before.selective).all()
    configure(5)
    jobs.classify("c", range(1000), "b")
    assert asked() == calls_about(range(1000), [f"p{j}" for j in range(5)]) - made
    assert read_recording(journal("c")).selective is None


def test_a_sensitivity_reaches_past_a_job_that_had_none(jobs):
    trust_all_but_p3()
    jobs.classify("a", range(10), "", "--sensitivity", 1)
    jobs.classify("b", range(10, 20), "a", "--sensitivity", 0)
    remove("a")
    jobs.classify("c", [0, 30], "b")
    assert asked() == calls_about([30])


def test_a_pilots_answers_and_a_candidates_are_reused(jobs, run):
    jobs.classify("out", range(200), "", "--pilot", 60)
    paid = asked()
    review(run, 40)
    propose("p3", f"{panel.__name__}:p3")
    panel.calls.clear()
    assert run("compare", "out.csv", "--config", "candidate.toml")[0] == 0
    paid |= asked()
    jobs.classify("b", range(300, 310), ["out"])
    configure(4)
    jobs.classify("c", range(200), "b")
    assert len(paid) == 3 * 60 + 40
    assert asked() == calls_about(range(200), ["p0", "p1", "p2", "p3"]) - paid


def test_a_frame_inherits_without_a_journal_of_its_own(jobs, two_days):
    frame = pd.DataFrame({"text": [f"item {n}" for n in range(45)]})
    panel.calls.clear()
    with Aggregator.from_config("providers.toml").blocking() as agg:
        agg.classify_table(frame, "text", learn_from=[journal("b")])
    assert asked() == calls_about(range(40, 45))
