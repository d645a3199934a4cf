"""The page in real Chromium, served by the real command."""

import json
import time
from pathlib import Path

import httpx
import pytest
from playwright.async_api import expect

from aggregator import read_recording
from tests.browser import fits_a_phone
from tests.job.panel import DATA, configure, read_output, write_input
from tests.review.reviewer import JOURNAL, keys, press, reads, shown, stored
from tests.review.sitting import give_labels


@pytest.fixture
def started(classify, review):
    classify()
    return review("out.csv")


@pytest.mark.slow
async def test_skip_undo_and_changing_an_earlier_label(page, started):
    await page.goto(started[1])
    await expect(page.locator("#answers")).to_contain_text("hidden")
    first = await shown(page)
    await press(page, "2")
    await expect(page.locator("#message")).to_contain_text("p0")
    second = await shown(page)
    await press(page, "3")
    await press(page, "ArrowRight")
    await expect(page.locator("#counts")).to_have_text("2 labelled: 2 drawn, 0 picked. 1 skipped.")
    for key in ("Backspace", "u"):
        await press(page, key)
    assert (await shown(page), stored()) == (second, {first: "c1"})
    await press(page, "4")
    await page.reload()
    await page.wait_for_selector("[data-row]")
    for key in ("ArrowLeft", "ArrowLeft", "1"):
        await press(page, key)
    assert stored() == {first: "c0", second: "c3"}
    assert (read_recording(JOURNAL).draw_weights[[first, second]] > 0).all()


@pytest.mark.slow
async def test_a_kill_loses_nothing(page, started, review):
    process, link = started
    await page.goto(link)
    first = await shown(page)
    await press(page, "1")
    second = await shown(page)
    process.kill()
    process.wait()
    await page.keyboard.press("3")
    await expect(page.locator("#notice")).to_contain_text(reads("not known whether c2 for row"))
    assert (stored(), await shown(page)) == ({first: "c0"}, second)
    await page.goto(review("out.csv")[1])
    await press(page, "ArrowLeft")
    await expect(page.locator("#item")).to_have_text(f"item {first}")


@pytest.mark.slow
def test_it_is_closed_to_others_and_keeps_a_random_rows_answers_back(started):
    link = started[1]
    root = link.rsplit("/", 2)[0]
    with httpx.Client(trust_env=False) as client:
        for url, headers in [
            (f"{root}/", {}),
            (f"{link[:-2]}/next", {}),
            (f"{root}/é/next", {}),
            (f"{link}next", {"origin": "http://other.example"}),
            (f"{link}next", {"host": "other.example"}),
            (f"{link}next", {"sec-fetch-site": "cross-site"}),
        ]:
            assert client.get(url, headers=headers).status_code == 403
        card = client.get(f"{link}next").json()
        assert (card["kind"], card["answers"]) == ("drawn", None)
        for row, label in [(card["row"], "c9"), (10**9, "c0"), (-1, "c0")]:
            assert client.put(f"{link}rows/{row}", json={"label": label}).status_code == 409
    assert (root.startswith("http://127.0.0.1:"), stored()) == (True, {})


@pytest.mark.slow
def test_the_figures_catch_up_with_new_labels_by_themselves(started):
    with httpx.Client(base_url=started[1], trust_env=False) as client:
        assert client.get("progress").json()["accuracy"] is None
        give_labels(client, lambda position: f"c{DATA.truth[position]}", 25)
        deadline = time.monotonic() + 60
        while (progress := client.get("progress").json())["is_stale"]:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert progress["accuracy"] is not None


@pytest.fixture
def fields(run):
    classes = ["<i>Café", "cab", *(f"class {n}" for n in range(30))]
    fields = {"body": "שלום <img src=x onerror=alert(1)> " + "x" * 500, "<b>": "{{7*7}}"}
    Path("in.jsonl").write_text(json.dumps(fields))
    Path("providers.toml").write_text(
        f'classes = {json.dumps(classes)}\n[[providers]]\nname = "<u>"\n'
        'function = "builtins:len"\nanswer = "label"'
    )
    run("classify", "in.jsonl", "--column", "body", "--column", "<b>", "--output", "out.jsonl")
    return fields


@pytest.mark.slow
async def test_fields_stay_text_and_many_classes_are_searched(fields, review, page):
    await page.goto(review("out.jsonl")[1])
    body = page.locator("#item p").first
    await expect(body).to_have_text(fields["body"])
    assert await body.evaluate("p => getComputedStyle(p).direction") == "rtl"
    assert await page.locator("img, i, u, #item b").count() == 0
    assert await fits_a_phone(page)
    await page.keyboard.type("cafe")
    await press(page, "Enter")
    await expect(page.locator("#item")).to_have_text("Every row has been reviewed.")
    assert read_recording("out.jsonl.journal.db").truth.tolist() == [0]


@pytest.fixture
def doubtful(classify):
    configure(head='review_below = 0.42\nmethod = "average"')
    write_input(range(100))
    classify()
    return {int(row["id"]) for row in read_output() if row["needs_review"] == "true"}


@pytest.mark.slow
async def test_the_second_mode_works_through_the_rows_that_need_review(doubtful, review, page):
    await page.goto(review("out.csv")[1])
    await expect(page.locator("#mode")).to_contain_text(f"({len(doubtful)})")
    # The drawn row may be the most doubtful one too, so the row need not change.
    await expect(page.locator("#answers")).to_contain_text("hidden")
    await keys(page, "m")
    await expect(page.locator("#answers")).to_contain_text("p0")
    for _ in doubtful:
        await press(page, "1")
    await expect(page.locator("#item")).to_have_text("No more rows need review.")
    assert (stored().keys(), len(doubtful) > 2) == (doubtful, True)
    assert not read_recording(JOURNAL).chosen_at_random[list(doubtful)].any()


@pytest.mark.slow
@pytest.mark.parametrize("has_input", [True, False])
def test_a_part_of_the_input_never_cuts_the_output_down(classify, review, has_input):
    classify()
    lines = Path("in.csv").read_text().splitlines(keepends=True)
    Path("part.csv").write_text("".join(lines[:11]))
    if not has_input:
        Path("in.csv").unlink()
    reply = httpx.post(f"{review('out.csv', '--input', 'part.csv')[1]}output", json={}, timeout=60)
    assert reply.is_success == has_input, reply.text
    assert len(read_output()) == 60


@pytest.mark.slow
async def test_a_search_shows_what_it_has_found(fields, review, page):
    await page.goto(review("out.jsonl", "--find", "<i>Café", "--min-recall", "0.95")[1])
    await expect(page.locator("#standing")).to_contain_text("Found 0 of '<i>Café'")
    await expect(page.locator("#answers")).to_contain_text("hidden in a search")
    assert await page.locator("img, i, u").count() == 0
    assert await fits_a_phone(page)
    await page.keyboard.type("cafe")
    await press(page, "Enter")
    await expect(page.locator("#found")).to_have_text("1 found. You may stop.", timeout=20_000)
