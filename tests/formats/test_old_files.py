"""What any release has stored opens, whole, in this one."""

import json
import shutil
from pathlib import Path

import pytest

from aggregator import Aggregator, DomainStatistics, OnlineEnsemble, combine, read_recording
from aggregator.backends.redis.encoding import decode_labels, decode_named_counts
from aggregator.storage.ledger import who_saw
from aggregator.storage.state import load_states
from tests.client.fakes import CLASSES, remote, replaying
from tests.ensemble.test_labels import ANSWERS
from tests.formats.making import CLASSIFY, FILES, start_local_model, write_key
from tests.job import panel
from tests.local import world
from tests.privacy.spies import Network
from tests.simulation import as_stream, class_names


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("v*")), ids=lambda p: p.name)
def _in_a_copy(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    write_key()


def test_state(request):
    weights = json.loads(Path("state.json").read_text())
    (state,) = load_states(Path("state.npz")).values()
    assert state.model.weights == pytest.approx(list(weights.values()))
    online = OnlineEnsemble.load("state.npz")
    is_fitted_again = "v1" in request.node.name
    assert online.weights == pytest.approx(weights, abs=0.05 if is_fitted_again else 1e-9)
    card = online.scorecard()
    assert (card.items, card.labels, card.providers["p4"].rank) == (60, 30, 1)
    assert online.update(as_stream(ANSWERS[60:61])[0]).fallback is None


@pytest.mark.parametrize("name", ["recording.db", "recording.npz"])
def test_recording(name):
    recording = read_recording(name)
    assert recording.answers.tolist() == [[[0.9, 0.1]], [[0.2, 0.8]]]
    assert (recording.truth.tolist(), recording.cost.tolist()) == ([1, -1], [[2], [2]])


def test_ledger_and_cache():
    (entry,) = who_saw(Path("ledger.db"), Path("zeros"), {"text": "yes"})
    assert (entry.provider, entry.fields, entry.outcome) == ("a", ["text"], "answered")
    agg = Aggregator(CLASSES, [remote("a")], transport=Network(), cache_max_age=1e12, **FILES)
    with agg.blocking() as sync:
        assert [sync.classify(item).cached for item in ("no", "new")] == [["a"], []]
    assert len(read_recording("recording.db").votes) == 4


def test_journal(run):
    panel.configure(head='key_file = "zeros"')
    panel.write_input(range(5))
    panel.calls.clear()
    code, printed = run(*CLASSIFY.split())
    assert code == 0, printed
    assert not panel.calls
    expected = combine(panel.DATA.probabilities[:5, :3]).labels
    assert [row["label"] for row in panel.read_output()] == [f"c{k}" for k in expected]


def test_a_journal_keeps_the_answers_of_other_settings_only_if_told_to(run, respx_mock):
    labels = ["toxic", "music", "art", "cars"]
    pairs = ", ".join(f'{label} = "c{k}"' for k, label in enumerate(labels))
    Path("providers.toml").write_text(
        f'classes = {panel.CLASSES}\nkey_file = "zeros"\n[[providers]]\nname = "p0"\n'
        'protocol = "openai-chat"\nurl = "https://llm.test/"\noptions.model = "m"\n'
        f"labels = {labels}\nlabel_map = {{ {pairs} }}"
    )
    panel.write_input(range(5))
    assert [run(*CLASSIFY.split(), *x)[0] for x in ([], ["--keep-answers"], [])] == [2, 0, 0]
    assert not respx_mock.calls


def test_statistics():
    assert DomainStatistics.load("statistics.npz").mean.tolist() == [1, 3]


def test_what_redis_holds():
    tally = decode_named_counts(Path("redis-total.npz").read_bytes(), "Redis")
    assert (tally.n_items, len(tally.providers), tally.counts[0].both.shape) == (60, 5, (4, 5, 5))
    (label,) = decode_labels([Path("redis-lesson.json").read_bytes()], None, class_names(4), {})
    assert (label.label, label.is_random, label.vectors.tolist()) == ("c1", True, [[0, 1, 0, 0]])


def test_commands_that_only_read_rewrite_nothing(run):
    panel.configure(head='key_file = "zeros"')
    panel.write_input(range(6))
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert "3 calls" in run(*CLASSIFY.split(), "--dry-run")[1]
    assert run("ledger", "ledger.db")[0] == 0
    for name in ("recording.db", "journal.db"):
        assert run("evaluate", name)[0] == 0
        assert run("report", name, "--output", "page.html")[0] == 0
        assert run("export", name, "--output", "arrays.npz")[0] == 0
    OnlineEnsemble.load("state.npz").scorecard()
    assert {path: path.read_bytes() for path in before} == before
    assert {path.name for path in Path().iterdir() if path.is_file() and path not in before} == {
        "page.html",
        "arrays.npz",
    }


def test_a_state_keeps_its_labels_when_two_writers_upgrade_it():
    providers = replaying(ANSWERS)
    writers = [Aggregator(class_names(4), providers, state="state.npz") for _ in range(2)]
    for row, writer in enumerate(writers, 100):
        with writer.blocking() as sync:
            sync.teach(sync.classify(str(row)), "c0")
    card = OnlineEnsemble.load("state.npz").scorecard()
    assert (card.items, card.labels) == (62, 32)


def test_local_model(request):
    if not Path("local.npz").exists():
        assert "v1" in request.node.name  # The first release had none.
        return
    current = world.World()
    with start_local_model() as agg:
        results = list(agg.classify_many(world.texts(range(600, 700))))
    assert len(current.sent_to()) < 50
    assert current.accuracy([result.label for result in results], range(600, 700)) > 0.9
