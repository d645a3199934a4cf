import pickle
import re

import numpy as np
import pytest

from aggregator import AggregatorError, OnlineEnsemble, combine, combine_table
from tests.fit.test_audit import holds
from tests.simulation import as_stream, class_names, feed, simulate

DATA = simulate([0.8, 0.75, 0.7], 2000, 3)


def labelled(data, items):
    return {item: data.truth[item] for item in items}


def reviewed(data, count, seed=0, **settings):
    draw = combine(data.votes, **settings).draw(count, seed=seed)
    labels = labelled(data, draw.items)
    return combine(data.votes, labels=labels, chosen_at_random=draw, **settings), draw


def test_doubtful_rows_and_rare_classes_are_drawn_more_often():
    rng = np.random.default_rng(0)
    truth = (rng.random(5000) < 0.02).astype(int)
    votes = truth[:, None] ^ (rng.random((5000, 3)) < 0.05)
    items = combine(votes).draw(200).items
    is_split = (votes != votes[:, :1]).any(axis=1)
    assert is_split[items].mean() > 2 * is_split.mean()
    assert truth[items].mean() > 1.5 * truth.mean()
    assert np.mean(votes[items].sum(axis=1) == 0) > 0.35


@pytest.mark.slow
def test_every_figure_undoes_the_tilt_of_the_draw():
    errors = []
    for seed in range(25):
        fit, draw = reviewed(DATA, 120, seed)
        audit, is_right = fit.audit(), fit.labels == DATA.truth
        errors.append(
            [
                audit.accuracy.value - np.delete(is_right, draw.items).mean(),
                audit.class_shares["0"].value - np.mean(DATA.truth == 0),
                audit.provider_accuracy["0"].value - np.mean(DATA.votes[:, 0] == DATA.truth),
            ]
        )
    assert np.abs(np.mean(errors, axis=0)).max() < 0.02


def test_labels_are_not_taken_to_be_random():
    fit = combine(DATA.votes, labels=labelled(DATA, range(300)), max_error=0.3)
    assert (fit.audit().accuracy, fit.audit().labels) == (None, 0)
    assert "chosen_at_random=True" in fit.audit().cannot_tell
    assert fit.needs_review[300:].all()


def test_a_draw_may_be_left_unfinished_and_carried_on():
    draw = pickle.loads(pickle.dumps(combine(DATA.votes).draw(100)))
    assert draw.items == combine(DATA.votes).draw(100).items
    labels = labelled(DATA, draw.items[:10] + draw.items[12:60])
    fit = combine(DATA.votes, labels=labels, chosen_at_random=draw)
    assert (fit.audit().labels, fit.audit().skipped) == (58, 2)
    more = fit.draw(50)
    assert not set(more.items) & set(draw.items[:60])
    fit = combine(DATA.votes, labels=labels | labelled(DATA, more.items), chosen_at_random=more)
    assert (fit.audit().labels, fit.audit().skipped) == (108, 2)


def test_a_pilot_on_a_sorted_table_leaves_the_other_rows_no_worse():
    order = np.argsort(DATA.truth, kind="stable")
    votes, truth = DATA.votes[order], DATA.truth[order]
    draw = combine(votes[:300]).draw(100)
    fit = combine(votes, labels=dict.fromkeys(draw.items, 0), chosen_at_random=draw)
    assert fit.audit().unmeasured == 1700
    assert (fit.labels[300:] == combine(votes).labels[300:]).all()
    assert np.mean(fit.labels[:300] == truth[:300]) > 0.95


def test_skipping_the_mistakes_widens_the_interval():
    bare = combine(DATA.votes, "vote", max_error=0.05)
    draw, is_right = bare.draw(300), bare.labels == DATA.truth
    labels = labelled(DATA, [item for item in draw.items if is_right[item]])
    fit = combine(DATA.votes, "vote", labels=labels, chosen_at_random=draw, max_error=0.05)
    audit = fit.audit()
    assert holds(audit.accuracy, np.delete(is_right, list(labels)).mean())
    assert holds(audit.provider_accuracy["0"], np.mean(DATA.votes[:, 0] == DATA.truth))
    is_accepted = np.delete(~fit.needs_review, list(labels))
    assert np.sum(np.delete(~is_right, list(labels))[is_accepted]) <= 0.05 * is_accepted.sum()


def test_corrections_take_their_mistakes_out_of_the_accuracy():
    bare = combine(DATA.votes, "vote")
    draw, mistakes = bare.draw(400), np.flatnonzero(bare.labels != DATA.truth)
    labels = labelled(DATA, [*draw.items, *mistakes[::3], *mistakes[1::3]])
    fit = combine(DATA.votes, "vote", labels=labels, chosen_at_random=draw)
    real = np.delete(fit.labels == DATA.truth, list(labels)).mean()
    assert holds(fit.audit().accuracy, real)
    assert fit.audit().accuracy.value > np.mean(bare.labels == DATA.truth) + 0.05


def test_rows_that_are_all_reviewed_have_no_interval():
    audit = combine(DATA.votes[:200], labels=DATA.truth[:200]).audit()
    assert (audit.accuracy.is_exact, audit.labels_to_halve) == (True, None)
    assert audit.class_shares["0"].low == pytest.approx(np.mean(DATA.truth[:200] == 0))
    assert str(audit).startswith("Every row has its true label.")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_reviewing_doubtful_rows_keeps_a_limit_that_was_only_just_shown(seed):
    data = simulate([0.75, 0.7, 0.65, 0.6], 1500, seed=seed)
    draw = False

    def fit_with(items):
        labels = labelled(data, items)
        return combine(data.probabilities, labels=labels, chosen_at_random=draw, max_error=0.1)

    forecasts, items = [], []
    while problem := (fit := fit_with(items)).cannot_accept:
        if more := re.search(r"about (\d+) more should", problem):
            forecasts.append(len(items) + int(more[1]))
        assert "unlikely" not in problem
        draw = fit.draw(10)
        items += draw.items
    assert all(len(items) / 3 < forecast < 3 * len(items) for forecast in forecasts)
    n_accepted = np.delete(~fit.needs_review, items).sum()
    for _ in range(8):
        doubtful = np.flatnonzero(fit.needs_review)
        items = [*items, *doubtful[fit.confidence[doubtful].argsort()][:40]]
        fit = fit_with(items)
        assert fit.cannot_accept is None
        assert np.delete(~fit.needs_review, items).sum() > 0.8 * n_accepted


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_rows_that_a_person_picked_have_no_say_in_whether_a_limit_is_shown(seed):
    data = simulate([0.8, 0.75, 0.65, 0.6], 600, seed=seed)
    free = combine(data.probabilities, max_error=0.1)
    draw = free.draw(310)
    doubtful = [row for row in free.confidence.argsort() if row not in draw.items]

    def is_shown(n_drawn, n_picked):
        labels = labelled(data, [*draw.items[:n_drawn], *doubtful[:n_picked]])
        fit = combine(data.probabilities, labels=labels, chosen_at_random=draw, max_error=0.1)
        return fit.cannot_accept is None

    verdicts = [{is_shown(n, n_picked) for n_picked in (0, 30, 90)} for n in range(30, 311, 20)]
    assert all(len(each) == 1 for each in verdicts)
    assert (verdicts[0], verdicts[-1]) == ({False}, {True})


def test_advice_never_asks_for_more_labels_than_there_are_rows():
    fit, _ = reviewed(simulate([0.8] * 3, 120), 60, max_error=0.01)
    assert "reviewing the other 60 rows" in fit.audit().cannot_accept


def test_a_label_that_is_accepted_far_above_the_limit_is_named():
    rng = np.random.default_rng(0)
    said = (rng.random(4000) < 0.08).astype(int)
    truth = said ^ (rng.random(4000) < np.where(said, 0.45, 0.01))
    labels = dict(enumerate(truth[:600]))
    votes = np.column_stack([said] * 3)
    fit = combine(votes, "vote", labels=labels, chosen_at_random=True, max_error=0.1)
    audit = fit.audit(classes=["fine", "abuse"])
    assert list(audit.over_limit) == ["abuse"]
    checked = (said != truth)[:600][said[:600] == 1]
    assert audit.over_limit["abuse"].value == pytest.approx(checked.mean())
    assert "accepted as 'abuse'" in str(audit)


def test_groups_get_their_own_figures_or_say_why_not():
    fit, _ = reviewed(DATA, 200)
    groups = np.where(np.arange(2000) < 20, None, np.where(DATA.truth == 0, 2.0, 10.0))
    audits = fit.audit(by=groups).groups
    assert list(audits) == ["2", "10", "(empty)"]
    assert audits["2"].class_shares["0"].low > 0.85
    assert audits["10"].class_shares["0"].high < 0.15
    assert (audits["(empty)"].accuracy, "10 are needed" in audits["(empty)"].cannot_tell) == (
        None,
        True,
    )
    assert sum(audit.labels for audit in audits.values()) == 200


def test_a_group_that_is_all_reviewed_is_counted():
    draw, is_small = combine(DATA.votes).draw(100), np.arange(2000) < 60
    fit = combine(
        DATA.votes, labels=labelled(DATA, [*draw.items, *range(60)]), chosen_at_random=draw
    )
    audit = fit.audit(by=is_small).groups["True"]
    assert (audit.is_all_reviewed, audit.class_shares["0"].is_exact) == (True, True)
    assert audit.class_shares["0"].value == pytest.approx(np.mean(DATA.truth[:60] == 0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.audit(by=[1, 2]), "one value for each"),
        (lambda fit: fit.audit(by=np.arange(2000)), "too many groups"),
        (lambda fit: fit.draw(0), "count"),
        (lambda fit: fit.draw(seed=-1), "seed"),
        (lambda fit: combine(DATA.votes[:50], chosen_at_random=fit.draw()), "whole table"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(AggregatorError, match=message):
        call(combine(DATA.votes))


def test_a_frames_draw_follows_its_index():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(DATA.votes, columns=list("pqr"), index=[f"r{n}" for n in range(2000)])
    frame["half"] = np.arange(2000) % 2
    draw = combine_table(frame[:1500], list("pqr")).draw(100)
    labels = {name: DATA.truth[int(name[1:])] for name in draw.items}
    frame = frame.sort_values("p")
    fit = combine_table(frame, list("pqr"), labels=labels, chosen_at_random=draw, details=True)
    audit, rows = fit.audit(by="half"), frame.join(fit.frame)
    assert (audit.labels, audit.unmeasured) == (100, 500)
    assert rows["draw"].value_counts().to_dict() == {
        "not drawn": 1400,
        "unmeasured": 500,
        "drawn": 100,
    }
    assert rows["answer_q"].equals(rows["q"])
    assert rows["draw_weight"].sum() == pytest.approx(1500)
    assert rows["corrected_1"].mean() == pytest.approx(audit.class_shares["1"].value)
    for half, share in rows.groupby("half")["corrected_1"].mean().items():
        assert share == pytest.approx(audit.groups[str(half)].class_shares["1"].value)


@pytest.mark.slow
def test_a_streams_draw_measures_and_counts_its_skips(tmp_path):
    items = dict(enumerate(as_stream(DATA.probabilities)))
    online = OnlineEnsemble(class_names(3), "vote")
    decisions = feed(online, DATA.probabilities)
    is_right = np.array([each.label for each in decisions]) == [f"c{k}" for k in DATA.truth]
    for item in np.flatnonzero(~is_right)[:100]:
        online.teach(items[item], f"c{DATA.truth[item]}", id=item)
    assert online.audit().labels == 0
    for item in online.draw(items, 400)[1:]:
        online.teach(items[item], f"c{DATA.truth[item]}", id=item)
    online.save(tmp_path / "state.npz")
    for audit in online.audit(), OnlineEnsemble.load(tmp_path / "state.npz").audit():
        assert (audit.labels > 400, audit.skipped) == (True, 1)
        assert audit.accuracy.value == pytest.approx(is_right.mean(), abs=0.03)
