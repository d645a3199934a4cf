"""Several tabs and reviewers, looking around, and a whole review, in real Chromium."""

import asyncio

import numpy as np
import pytest
from playwright.async_api import expect

from tests.job.panel import CLASSES, DATA, configure, read_output, write_input
from tests.review.reviewer import go_to, keys, press, reads, ready, shown, stored, visit

pytestmark = pytest.mark.slow


def described():
    configure(head='descriptions = {c0 = "About c0", c1 = "About c1", c2 = "About c2"}')
    write_input(range(200))


def few_rows():
    write_input(range(4))


@pytest.fixture
def link(shared_review):
    return shared_review(described)


@pytest.fixture
def overlapping(shared_review):
    return shared_review(few_rows, "--overlap", "1")


async def label_truly(page):
    row = await shown(page)
    await press(page, str(DATA.truth[row] + 1))
    return row


async def test_sixty_presses_in_two_tabs_make_sixty_labels(page, link):
    async def work(tab, name):
        await visit(tab, link, name)
        return [await label_truly(tab) for _ in range(30)]

    before, other = stored(), await page.context.new_page()
    mine, theirs = await asyncio.gather(work(page, "first"), work(other, "second"))
    assert len(stored()) - len(before) == 60
    await label_truly(other)
    labels = stored()
    await page.reload()
    await expect(page.locator("#reviewer")).to_have_value("first")
    await press(page, "Backspace")
    assert labels.keys() - stored().keys() == {mine[-1]}
    # The other tab learns of it without being touched.
    await expect(other.locator("#counts")).to_contain_text(
        f"{len(labels) - 1} labelled", timeout=20_000
    )
    assert set(mine).isdisjoint(theirs)


@pytest.mark.parametrize(("name", "is_same_person"), [("third", True), ("fourth", False)])
async def test_a_corrected_name_can_take_the_tabs_labels(page, link, name, is_same_person):
    row = await visit(page, link, f"{name} typo")
    await label_truly(page)
    page.once("dialog", lambda dialog: dialog.accept() if is_same_person else dialog.dismiss())
    await page.fill("#reviewer", name)
    await keys(page, "Enter")
    await go_to(page, row)
    giver = name if is_same_person else f"{name} typo"
    await expect(page.locator("#answers")).to_contain_text(reads(f"{giver} gave"))


async def test_a_duplicated_tab_is_another_tab(page, link):
    first = await visit(page, link)
    await press(page, "1")
    async with page.expect_popup() as opening:
        await page.evaluate("window.open(location.href)")
    copy = await opening.value
    assert await ready(copy) != await ready(page)
    await keys(copy, "Backspace")
    await expect(copy.locator("#notice")).to_have_text("There is nothing to undo.")
    await page.reload()
    await press(page, "Backspace")
    assert await shown(page) == first


async def test_a_label_that_changed_meanwhile_is_not_replaced_unseen(page, link):
    other = await page.context.new_page()
    for tab in (page, other):
        await visit(tab, link)
        await go_to(tab, 7)
    # The name counts, although it was never confirmed.
    await page.fill("#reviewer", "third")
    await page.get_by_role("button", name="4 c3").click()
    await ready(page)
    await keys(other, "1")
    await expect(other.locator("#message")).to_contain_text("yours was not saved")
    await expect(other.locator("#answers")).to_contain_text(reads("third gave c3"))
    assert stored()[7] == "c3"


async def test_filters_and_working_down_a_list(page, link):
    queued = await visit(page, link)
    await keys(page, "l")
    await page.keyboard.type("19 item")
    await page.select_option("[name=provider]", "p1")
    await page.select_option("[name=said]", "c2")
    said = DATA.probabilities[:200, 1].argmax(axis=1)
    rows = [n for n in range(200) if "19" in str(n) and said[n] == 2]
    await expect(page.locator("#look li span[dir]")).to_have_text([f"item {n}" for n in rows])
    await page.click("#look li button")
    await ready(page)
    await expect(page.locator("#answers")).to_contain_text(reads("p1"))
    assert [await label_truly(page) for _ in rows] == rows
    await expect(page.locator("#item")).to_contain_text("no more rows to look at")
    await press(page, "Escape")
    assert await shown(page) == queued
    await page.fill("#go input", "201")
    await keys(page, "Enter")
    await expect(page.locator("#message")).to_contain_text("200")


async def test_a_long_list_goes_on(page, link):
    await visit(page, link)
    await page.click("#look summary")
    await expect(page.locator("#look li")).to_have_count(50)
    await page.locator("#look li button").last.click()
    await press(page, "ArrowRight")
    assert await shown(page) == 50
    await expect(page.locator("#look li")).to_have_count(100)


async def test_a_slip_shows_among_the_mistakes_and_in_the_history(page, link):
    votes = DATA.probabilities[:200, :3].argmax(axis=2)
    row = next(n for n in range(200) if (votes[n] == 0).all() and n not in stored())
    await visit(page, link)
    await go_to(page, row)
    await press(page, "2")
    await page.click("#history summary")
    await expect(page.locator("#history li").first).to_contain_text(f"item {row}")
    await page.click("#mistakes summary")
    pair = page.locator("#mistakes details", has_text=reads("c1 taken for c0"))
    await pair.locator("summary").click()
    await expect(pair.locator("p")).to_contain_text(["About c1", "About c0"])
    await pair.get_by_text(f"item {row}", exact=True).click()
    await expect(page.locator("#place")).to_contain_text(reads("looked up · labelled c1"))


async def test_overlap_and_settling(page, overlapping):
    other = await page.context.new_page()
    for tab, name, presses in [(page, "first", "1111"), (other, "second", "1222")]:
        await tab.goto(overlapping)
        if name == "first":
            await expect(tab.locator("#item")).to_contain_text("Type your name")
            await expect(tab.locator("#reviewer")).to_be_focused()
        else:
            await expect(tab.locator("#reviewer")).to_have_value("first")
        await tab.fill("#reviewer", name)
        await keys(tab, "Enter")
        for key in presses:
            await expect(tab.locator("#answers")).to_contain_text("hidden")
            await press(tab, key)
    assert list(stored().values()) == ["c0"]
    await other.get_by_role("button", name="Settle 3 disagreements").click()
    for _ in range(3):
        await expect(other.locator("#answers")).to_contain_text(reads("first gave c0"))
        await expect(other.locator("#answers")).to_contain_text(reads("second gave c1"))
        await press(other, "3")
    await expect(other.locator("#settle")).to_be_hidden()
    assert sorted(stored().values()) == ["c0", "c2", "c2", "c2"]


@pytest.fixture
def limited(classify, review):
    write_input(range(1200))
    classify("--max-error", "0.06")
    return review("out.csv")[1]


async def test_a_whole_review_keeps_the_promised_error(page, limited):
    def error_of(rows):
        return np.mean([row["label"] != CLASSES[DATA.truth[int(row["id"])]] for row in rows])

    async def label():
        row = await shown(page)
        await page.keyboard.press(str(DATA.truth[row] + 1))
        await expect(page.locator("#item")).not_to_have_text(f"item {row}")
        await page.clock.fast_forward(1000)
        await ready(page)

    assert error_of(read_output()) > 0.06
    await page.clock.install()
    await visit(page, limited)
    for _ in range(400):
        await label()
        if "enough labels" in await page.text_content("#promise"):
            break
    await keys(page, "m")
    for _ in range(10):
        await expect(page.locator("#place")).to_contain_text("picked for review")
        await label()
    await keys(page, "w")
    await expect(page.locator("#message")).to_contain_text("Wrote out.csv", timeout=30_000)
    reviewed = [row for row in read_output() if row["reviewed"] == "true"]
    accepted = [
        x for x in read_output() if (x["reviewed"], x["needs_review"]) == ("false", "false")
    ]
    assert (len(reviewed), error_of(reviewed)) == (len(stored()), 0)
    assert len(accepted) > 300
    assert error_of(accepted) <= 0.06
