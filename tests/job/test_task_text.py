"""A job keeps the task's instruction and descriptions, and answers that they didn't change."""

from pathlib import Path

import pytest

from aggregator import Aggregator
from aggregator.job.description import JobDescription
from aggregator.job.stored import StoredJob
from aggregator.storage.answer_store import AnswerStore
from tests.formats.prompted import CLASSIFY, REPLY, TEXT, configure
from tests.job.test_versions import edit, say
from tests.review.sitting import on_page

JOURNAL = "out.csv.journal.db"
TOLD = "Sort the mail.", {"ham": "Letters", "spam": "Adverts"}
COMBINE = "combine answers.csv --providers a,b,c --output out.csv"


def stored_text(path=JOURNAL):
    with AnswerStore.reading(Path(path)) as store:
        task = StoredJob(store, JobDescription.read(Path(path))).task()
    return task.instruction, task.descriptions


@pytest.mark.parametrize("place", ["task", "own"])
def test_a_journal_and_a_recording_keep_the_text(run, respx_mock, place):
    respx_mock.post().respond(json=REPLY)
    configure(**{place: TEXT})
    run(*CLASSIFY.split())
    assert stored_text("prompted-journal.db") == TOLD
    with Aggregator.from_config("providers.toml", record="stream.db").blocking() as agg:
        agg.classify("one")
    assert stored_text("stream.db") == TOLD


@pytest.mark.parametrize(("reply", "n_calls"), [("spam", 2), ("Who knows?", 4)])
def test_moving_the_text_to_the_task_costs_nothing(run, respx_mock, reply, n_calls):
    route = say(respx_mock.post(), reply)
    configure(own=TEXT)
    run(*CLASSIFY.split())
    run(*CLASSIFY.split())  # An unreadable reply gets a second try.
    configure(task=TEXT)
    assert "have changed" not in run(*CLASSIFY.split())[1]
    assert route.call_count == n_calls


def test_a_new_description_outdates_the_journal_and_the_cache(run, respx_mock):
    route = respx_mock.post().respond(json=REPLY)
    configure(task=TEXT)
    run(*CLASSIFY.split())
    configure(task=TEXT.replace("Adverts", "Fraud"))
    assert "for 'llm', descriptions." in run(*CLASSIFY.split())[1]
    assert run(*CLASSIFY.split(), "--ask-again")[0] == 0
    assert route.call_count == 4
    assert b"spam: Fraud" in route.calls.last.request.content


@pytest.mark.parametrize("place", ["task", "own"])
def test_a_preview_shows_the_real_prompt(run, place):
    configure(**{place: 'descriptions.password = "Cannot sign in"'})
    config = Path("providers.toml")
    config.write_text(config.read_text().replace('"ham"', '"password"'))
    assert "password: Cannot sign in" in run("preview")[1]


@pytest.fixture
def combine(run):
    rows = [f"mail {n},{x},{x},{x}\n" for n, x in enumerate(["ham", "spam"] * 5)]
    Path("answers.csv").write_text("text,a,b,c\n" + "".join(rows))
    Path("classes.csv").write_text("Class;Description\nHam;Letters\nspam;Adverts\n;\n")
    return lambda *flags: run(*COMBINE.split(), *flags)


@pytest.mark.parametrize("kind", [[], ["--multi-label"]])
def test_combine_keeps_the_text_until_it_is_replaced(combine, run, kind):
    assert combine(*kind, "--instruction", TOLD[0], "--descriptions", "classes.csv")[0] == 0
    Path("classes.csv").unlink()
    assert combine(*kind)[0] == 0
    on_page(run, lambda client: client.post("output").raise_for_status())
    assert stored_text() == TOLD
    Path("classes.csv").write_text("class,description\nspam,Fraud\n")
    combine(*kind, "--instruction", "", "--descriptions", "classes.csv")
    assert stored_text() == (None, {"spam": "Fraud"})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("class,description\nspan,Adverts\n", "did you mean 'spam'"),
        ("class,description\nspam,Adverts\nspam,Fraud\n", "second description"),
        ("class,description\nspam,Adverts, and fraud\n", "put quotes around"),
        ("spam,Adverts\n", "the columns class and description"),
    ],
)
def test_combine_refuses_a_wrong_table_of_descriptions(combine, table, message):
    Path("classes.csv").write_text(table)
    code, printed = combine("--descriptions", "classes.csv")
    assert code == 2
    assert message in printed
    assert not Path(JOURNAL).exists()


def test_a_cost_estimate_counts_the_tasks_text(run):
    def estimate(**text):
        configure(**text)
        edit("providers.toml", "[providers.o", "price = { input = 1e3, output = 0 }\n[providers.o")
        return run(*CLASSIFY.split(), "--dry-run")

    assert estimate(task=TEXT) == estimate(own=TEXT) != estimate()
