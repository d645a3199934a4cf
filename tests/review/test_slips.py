"""No slip stores a label that nobody meant. The page's clock is held still where timing matters."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.job import panel
from tests.review.reviewer import keys, press, reads, ready, shown, stop_the_clock, stored, visit

pytestmark = pytest.mark.slow


def four_classes():
    panel.write_input(range(200))


@pytest.fixture
def link(shared_review):
    return shared_review(four_classes)


@pytest.fixture
def added(link):
    """Return the labels that this test has stored."""
    before = stored()
    return lambda: dict(stored().items() - before.items())


@pytest.fixture
async def first(page, link, added):
    await page.clock.install()
    return await visit(page, link)


async def leave(page, row):
    await expect(page.locator("#item")).not_to_have_text(f"item {row}")


@pytest.mark.parametrize(("second_key", "gap"), [("1", 5), ("1", 250), ("2", 100)])
async def test_a_second_press_does_not_label_the_next_row(page, first, added, second_key, gap):
    await stop_the_clock(page)
    await page.keyboard.press("1")
    await leave(page, first)
    await page.clock.run_for(gap)
    assert await page.get_attribute("body", "data-row") is None
    await page.keyboard.press(second_key)
    await expect(page.locator("#notice")).not_to_be_empty()
    assert added() == {first: "c0"}


async def test_three_rows_a_second_all_count(page, first, added):
    await stop_the_clock(page)
    for _ in range(6):
        row = await shown(page)
        await page.keyboard.press("1")
        await leave(page, row)
        await page.clock.run_for(333)
    assert len(added()) == 6


async def test_a_slow_double_click_a_held_key_and_a_button_with_the_focus(page, first, added):
    button = page.get_by_role("button", name="2 c1")
    await button.click()
    await ready(page)
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await expect(page.locator("#notice")).to_contain_text("double press")
    second = await shown(page)
    await button.focus()
    await keys(page, "Enter", "Enter", "Space")
    third = await shown(page)
    for _ in range(3):
        await page.keyboard.down("3")
        await ready(page)
    assert added() == {first: "c1", second: "c1", third: "c2"}


async def test_modifiers_boxes_and_compositions_label_nothing(page, first, added):
    await keys(page, "Alt+1", "Control+2", "Shift+Digit3", "Shift+ArrowRight")
    await page.dispatch_event("#item", "keydown", {"key": "1", "isComposing": True})
    await keys(page, "l")
    await page.keyboard.type("1 s u")
    await page.focus("#look select")
    await page.keyboard.type("s1")
    await page.focus("#reviewer")
    await page.keyboard.type("sum 12")
    await keys(page, "Backspace", "ArrowRight", "Enter")
    assert (await shown(page), added()) == (first, {})


async def test_a_row_that_arrives_leaves_the_focus_in_the_name_box(page, first, added):
    async def after_a_click_on_the_box(route):
        await page.focus("#reviewer")
        await route.continue_()

    await page.route("**/next?*", after_a_click_on_the_box)
    await keys(page, "1", "2")
    await expect(page.locator("#reviewer")).to_have_value("2")
    assert added() == {first: "c0"}


async def test_keys_count_by_their_place_on_other_layouts(page, first, added):
    await page.dispatch_event("#item", "keydown", {"key": "é", "code": "Digit2"})
    await ready(page)
    assert added() == {first: "c1"}
    await page.dispatch_event("#item", "keydown", {"key": "я", "code": "KeyZ", "ctrlKey": True})
    await ready(page)
    assert added() == {}


async def test_redo(page, first, added):
    await press(page, "2")
    for redo in ("Control+Shift+Z", "Control+y"):
        await press(page, "Control+z")
        assert (await shown(page), added()) == (first, {})
        await press(page, redo)
        assert added() == {first: "c1"}
    await keys(page, "Control+Shift+Z")
    await expect(page.locator("#notice")).to_have_text("There is nothing to redo.")
    assert added() == {first: "c1"}


async def test_a_lost_reply_is_asked_for_again(page, first, added):
    is_mended = asyncio.Event()

    async def drop_the_reply(route):
        if is_mended.is_set():
            return await route.continue_()
        await route.fetch()
        return await route.abort()

    await press(page, "1")
    second = await shown(page)
    await page.route(lambda url: "request=" in url, drop_the_reply)
    for key, doubt, outcome, labels in [
        ("2", "c1 for row", "was saved as c1", {first: "c0", second: "c1"}),
        ("Backspace", "the undo", "Undone: c1", {first: "c0"}),
    ]:
        is_mended.clear()
        await page.keyboard.press(key)
        await expect(page.locator("#notice")).to_contain_text(reads(f"not known whether {doubt}"))
        await page.keyboard.press("4")
        is_mended.set()
        await ready(page)
        await expect(page.locator("#message")).to_contain_text(reads(outcome))
        assert added() == labels
