import pickle

import numpy as np
import pytest

from aggregator import ConfigError, InputError, combine, combine_table
from aggregator.fit.recall import Tally, most_left

N = 1000
RNG = np.random.default_rng(0)
TRUTH = (np.arange(N) % 40 == 0).astype(int)
VOTES = np.where(RNG.random((N, 5)) < 0.95, TRUTH[:, None], 1 - TRUTH[:, None])


def fit_with(read, votes=VOTES, truth=TRUTH, **more):
    labels = {item: truth[item] for item in read}
    return combine(votes, "refined", n_classes=2, labels=labels, **more)


def one_sheet(count=900, votes=VOTES):
    return fit_with([], votes).find(1, count, min_recall=0.95)


def after(search, read, votes=VOTES, truth=TRUTH):
    return fit_with(read, votes, truth).find(1, min_recall=0.95, after=search)


@pytest.mark.parametrize(("n_read", "n_left"), [(0, 100), (100, 6), (500, 1), (1899, 1), (1901, 0)])
def test_the_bound_after_a_dry_stretch(n_read, n_left):
    """It is the last m at which (100 / (100 + n_read)) ** m is over 0.1 / (m + 1)."""
    assert most_left(np.zeros(n_read, bool), 100) == n_left


@pytest.mark.parametrize(("n_wanted", "recall"), [(22, 0.95), (200, 0.8)])
def test_the_rule_holds_in_a_random_order_for_a_reader_who_always_looks(n_wanted, recall):
    rng, n_failures = np.random.default_rng(0), 0
    for _ in range(100):
        hits = rng.permutation(2000) < n_wanted
        ends = np.flatnonzero(hits)[: int(np.ceil(recall * n_wanted))]
        n_failures += any(
            Tally(hits=hits[:end], n_found=n, n_queued=2000 - end, n_unknown=0).least_recall
            >= recall
            for n, end in list(enumerate(ends))[-30:]
        )
    assert n_failures <= 10


def test_it_finds_them_early_and_stops_about_when_it_said():
    read, searches = [], [one_sheet(50)]
    while not searches[-1].may_stop:
        read += searches[-1].items
        searches.append(fit_with(read).find(1, 50, min_recall=0.95, after=searches[-1]))
    early, last = searches[1], searches[-1]
    assert early.found == 25
    assert early.least_recall < 0.5
    assert early.remaining <= 3
    assert abs(50 + early.to_read - len(read)) <= 100
    assert len(read) <= 900
    assert (last.found, last.least_recall, last.to_read) == (25, 25 / 26, 0)
    assert "You may stop" in str(last)


def test_it_learns_where_the_providers_miss_the_class():
    """Every provider takes the items of class 2 for class 1."""
    truth = np.where(np.arange(N) % 10 == 0, np.where(np.arange(N) % 20, 1, 2), 0)
    votes = np.repeat(np.minimum(truth, 1)[:, None], 3, axis=1)
    labels = {item: truth[item] for item in range(100)}
    items = combine(votes, "refined", n_classes=3, labels=labels).find(2, 90).items
    assert np.sum(truth[items] == 2) == 45


def test_ties_do_not_follow_the_file():
    items = combine(np.zeros((N, 3), int)).find(1).items
    assert 400 < np.mean(items) < 600


def test_labels_from_elsewhere_are_found_but_prove_nothing():
    search = after(None, one_sheet().items)
    assert (search.found, search.least_recall) == (25, 25 / 125)


def test_the_empty_end_of_a_sheet_counts_for_nothing():
    long, short = one_sheet(), one_sheet(200)
    assert str(after(long, long.items[:200])) == str(after(short, short.items))


def test_a_reader_who_marks_only_the_class_may_not_stop():
    search = after(one_sheet(), np.flatnonzero(TRUTH))
    assert search.least_recall == 25 / N


def test_a_skip_may_hide_one_and_comes_first_again():
    first = one_sheet()
    skipped = first.items[300:303]
    second = after(first, set(first.items) - set(skipped))
    assert (second.may_stop, second.to_read) == (False, 3)
    assert set(second.items[:3]) == set(skipped)
    assert "left empty count as missed until they have labels: 3." in str(second)
    assert after(second, first.items).may_stop


def test_a_late_label_for_a_skipped_hit_ends_the_dry_stretch():
    first, truth = one_sheet(), TRUTH.copy()
    truth[hard := first.items[-20:-10]] = 1
    second = after(first, set(first.items) - set(hard))
    third = after(second, first.items, truth=truth)
    assert third.found == 35
    assert not third.may_stop


def test_unanswered_items_are_read_before_the_stop():
    votes = VOTES.copy()
    votes[:200:40] = -1
    first = one_sheet(votes=votes)
    assert "have no answers" in str(first)
    assert set(range(0, 200, 40)) <= set(first.items[:300])


@pytest.mark.parametrize(("n_added", "least_recall"), [(10, 25 / 36), (2000, 25 / 2125)])
def test_earlier_reading_says_nothing_of_added_items(n_added, least_recall):
    first = pickle.loads(pickle.dumps(one_sheet()))
    search = after(first, first.items, np.vstack([VOTES, np.zeros((n_added, 5), int)]))
    assert search.least_recall == least_recall


def test_found_labels_do_not_inflate_the_audit():
    draw = fit_with([]).draw(100)
    read = draw.items + fit_with(draw.items, chosen_at_random=draw).find(1, 200).items
    audit = fit_with(read, chosen_at_random=draw).audit()
    assert audit.labels < 130
    assert audit.class_shares["1"].low <= TRUTH.mean() <= audit.class_shares["1"].high < 0.08


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"label": 2}, InputError, "2 is not a class"),
        ({"label": 1, "min_recall": 95}, ConfigError, "such as 0.95"),
        ({"label": 1, "count": 0}, ConfigError, "count must be"),
        ({"label": 1, "after": [3]}, InputError, "the last search"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        fit_with([]).find(**arguments)


def test_it_refuses_the_search_of_another_class_or_a_longer_table():
    with pytest.raises(InputError, match="the last search for '0'"):
        fit_with([]).find(0, after=one_sheet())
    with pytest.raises(InputError, match="give the whole table"):
        after(one_sheet(), [], VOTES[:500])


def test_a_frame_is_searched_by_its_index_and_may_be_sorted():
    pd, names = pytest.importorskip("pandas"), np.array(["ham", "spam"])
    frame = pd.DataFrame(names[VOTES], [f"m{n}" for n in range(N)], list("abcde"))
    fit = combine_table(frame, list("abcde"))
    first = fit.find("spam", 900, min_recall=0.95)
    labels = {name: names[TRUTH[int(name[1:])]] for name in first.items}
    refit = combine_table(frame.sort_values("a"), list("abcde"), labels=labels)
    search = refit.find("spam", min_recall=0.95, after=first)
    assert (search.found, search.may_stop) == (25, True)
    assert set(search.items) == set(frame.index) - set(labels)
    with pytest.raises(InputError, match="did you mean 'spam'"):
        fit.find("spa")
