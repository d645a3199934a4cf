"""Several questions, multi-label and grades on the page, in real Chromium."""

import json
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.browser import fits_a_phone
from tests.job.panel import write_input
from tests.questions import TAGS, configure
from tests.review.reviewer import (
    go_to,
    keys,
    press,
    reads,
    ready,
    shown,
    stop_the_clock,
    stored,
    visit,
)

pytestmark = pytest.mark.slow

# Each question's classes, the keys that are pressed, and the class that they must give.
SCALES = {
    "signed": (["-2", "-1", "0", "1", "2"], ["1"], "1"),
    "negative": (["-2", "-1", "0", "1", "2"], ["5", "-", "2"], "-2"),
    "unsigned": (["-1", "0", "1"], ["-", "ArrowRight", "ArrowLeft", "1"], "1"),
    "eleven": ([str(n) for n in range(10, -1, -1)], ["1", "Enter"], "1"),
    "twelve": ([str(n) for n in range(1, 13)], ["1", "2", "Enter"], "12"),
    "halves": (["0.5", "1.0", "1.5"], ["1", "Enter"], "1.0"),
    "tens": (["10", "20", "-1"], ["1", "Enter", "0", "Enter"], "10"),
    "stars": (["3 stars", "2 stars", "1 star"], ["1"], "1 star"),
    "mixed": (["N/A", "1", "2", "3"], ["1"], "1"),
    "sizes": (["S", "M", "L"], ["m"], "M"),
    "plain": (["yes", "no"], ["s", "2"], "no"),
}


def tags():
    configure("tags")


def both():
    configure("both")


def answer(item):
    return {
        name: dict.fromkeys(classes, 1 / len(classes)) for name, (classes, _, _) in SCALES.items()
    }


def scales():
    write_input(range(3))
    tables = [
        f'[[questions]]\nname = "{name}"\nclasses = {json.dumps(classes)}\n'
        for name, (classes, _, _) in SCALES.items()
    ]
    provider = f'[[providers]]\nname = "p"\nfunction = "{__name__}:answer"'
    Path("providers.toml").write_text("".join(tables) + provider)


def labels_of(row, *names):
    return [stored(name).get(row) for name in names]


@pytest.fixture
def tags_link(shared_review):
    return shared_review(tags)


@pytest.fixture
def both_link(shared_review):
    return shared_review(both)


@pytest.fixture
def scales_link(shared_review):
    return shared_review(scales)


async def test_ticking_the_classes_that_hold(tags_link, page):
    first = await visit(page, tags_link)
    await keys(page, *"133")
    # Enter saves, although a class has just been clicked.
    await page.get_by_role("button", name="2 spam").click()
    await press(page, "Enter")
    second = await shown(page)
    await press(page, "Enter")
    await expect(page.locator("#message")).to_contain_text("none")
    assert labels_of(first, *TAGS) == ["yes", "yes", "no"]
    assert labels_of(second, *TAGS) == ["no", "no", "no"]
    await press(page, "Backspace")
    assert labels_of(second, *TAGS) == [None, None, None]
    await press(page, "ArrowLeft")
    await expect(page.locator("#classes [aria-pressed=true]")).to_have_count(2)
    assert await fits_a_phone(page)


async def test_undo_takes_back_ticks_before_it_reaches_a_saved_row(tags_link, page):
    await page.clock.install()
    first = await visit(page, tags_link)
    await keys(page, "1", "3", "Enter", "1", "2", "Backspace")
    await expect(page.locator("#draft")).to_have_text(reads("Ticked: hate"))
    await stop_the_clock(page)
    for _ in range(4):
        await page.keyboard.press("Backspace")
        await page.clock.run_for(600)
    await expect(page.locator("#notice")).to_contain_text("nothing more to take back")
    assert labels_of(first, *TAGS) == ["yes", "no", "yes"]
    await page.clock.run_for(1000)
    await page.keyboard.press("Backspace")
    await expect(page.locator("#draft")).to_have_text(reads("Ticked: hate, violence"))
    assert (await shown(page), labels_of(first, *TAGS)) == (first, [None, None, None])


async def test_a_second_enter_does_not_save_the_next_row_as_none(tags_link, page):
    await page.clock.install()
    first = await visit(page, tags_link)
    await keys(page, "1")
    await stop_the_clock(page)
    await page.keyboard.press("Enter")
    await expect(page.locator("#item")).not_to_have_text(f"item {first}")
    second = await shown(page)
    await page.clock.run_for(400)
    await page.keyboard.press("Enter")
    await expect(page.locator("#notice")).to_contain_text("double press")
    assert (await shown(page), labels_of(second, *TAGS)) == (second, [None, None, None])


async def test_questions_come_in_turn_and_one_may_be_skipped(both_link, page):
    first = await visit(page, both_link)
    await keys(page, "2")
    await expect(page.locator("#question")).to_have_text("Question 2 of 2: stars")
    await press(page, "5")
    await expect(page.locator("#message")).to_contain_text(reads("tone: c1, stars: 5"))
    second = await shown(page)
    await keys(page, "3", "ArrowLeft", "ArrowRight", "1")
    assert labels_of(first, "tone", "stars") == ["c1", "5"]
    assert labels_of(second, "tone", "stars") == [None, "1"]


async def test_undo_reopens_the_last_question(both_link, page):
    row = await visit(page, both_link)
    await keys(page, "2", "5", "Backspace")
    await expect(page.locator("#question")).to_have_text("Question 2 of 2: stars")
    await press(page, "4")
    assert labels_of(row, "tone", "stars") == ["c1", "4"]
    await keys(page, "ArrowLeft", "3", "Enter")
    assert labels_of(row, "tone", "stars") == ["c2", "4"]
    await go_to(page, row)
    await keys(page, "ArrowRight", "2")
    assert labels_of(row, "tone", "stars") == ["c2", "2"]


async def test_a_bounced_key_does_not_answer_the_next_question(both_link, page):
    await page.clock.install()
    row = await visit(page, both_link)
    await stop_the_clock(page)
    for key in "22":
        await page.keyboard.press(key)
    await expect(page.locator("#notice")).to_contain_text("double press")
    await page.clock.resume()
    await press(page, "3")
    assert labels_of(row, "tone", "stars") == ["c1", "3"]


async def test_no_key_gives_another_number_or_a_command(scales_link, page):
    row = await visit(page, scales_link)
    for name, (_, presses, _) in SCALES.items():
        await expect(page.locator("#question")).to_contain_text(name)
        await keys(page, *presses)
    await ready(page)
    assert labels_of(row, *SCALES) == [meant for _, _, meant in SCALES.values()]
