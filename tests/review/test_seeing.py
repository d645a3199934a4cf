"""Many classes, long items and images can all be seen, in real Chromium."""

import asyncio
import io
import json
from pathlib import Path

import pytest
from PIL import Image
from playwright.async_api import expect

from tests.browser import PHONE, fits_a_phone
from tests.review.reviewer import go_to, keys, press, ready, shown, stored, visit

pytestmark = pytest.mark.slow

CLASSES = [f"card_payment_problem_of_kind_{a}{b}" for a in "abcdefg" for b in "stuvwxyz"]
CLASSES += ["topUpFailed", "lost-or-stolen", "constructor", "refund"]
PROVIDER = f'[[providers]]\nname = "p"\nfunction = "{__name__}:answer"\nanswer = "top-k"'


def answer(item):
    return {"refund": 1.0}


def many_classes():
    Path("providers.toml").write_text(
        f'classes = {json.dumps(CLASSES)}\ninstruction = "Say what the <b>customer</b> wants."\n'
        f'descriptions = {{refund = "Money back after a failed top up"}}\n{PROVIDER}'
    )
    texts = ["A long text. " * 600, *(f"item {n}" for n in range(1, 20))]
    Path("in.csv").write_text("\n".join(["text", *texts]))


@pytest.fixture
def link(shared_review):
    return shared_review(many_classes)


async def test_words_in_any_order_and_every_match_can_be_reached(page, link):
    row = await visit(page, link)
    await expect(page.locator("#instruction")).to_have_text("Say what the <b>customer</b> wants.")
    for typed, found in [
        ("failed up", ["topUpFailed", "refund"]),
        ("stolen lost", ["lost-or-stolen"]),
    ]:
        await page.fill("#search", typed)
        await expect(page.locator("#classes button")).to_have_text(found)
    await page.set_viewport_size(PHONE)
    await page.fill("#search", "kind card")
    for _ in range(55):
        await page.keyboard.press("ArrowDown")
    await expect(page.locator(".highlighted")).to_be_in_viewport(ratio=0.99)
    await press(page, "Enter")
    await keys(page, "Enter", "Backspace")
    assert stored()[row] == CLASSES[55]
    assert await fits_a_phone(page)


async def test_one_key_gives_the_descriptions(page, link):
    await visit(page, link)
    await page.keyboard.type("refu?")
    await expect(page.locator("#search")).to_have_value("refu")
    await expect(page.locator(".highlighted")).to_contain_text("Money back")
    await page.get_by_role("button", name="Descriptions").click()
    await expect(page.locator(".highlighted")).to_have_text("refund")


async def test_letters_after_a_click_on_the_item_are_a_search(page, link):
    row = await visit(page, link)
    await page.click("#item")
    await page.keyboard.type("stolen")
    await expect(page.locator("#search")).to_have_value("stolen")
    assert await shown(page) == row


async def test_commands_beside_a_search_leave_none_of_its_text(page, link):
    await visit(page, link)
    await page.keyboard.type("refu")
    await page.click("#skip")
    await expect(page.locator("#search")).to_have_value("")
    await ready(page)
    # Playwright sends no text with Alt, and an access key needs it.
    browser = await page.context.new_cdp_session(page)
    alt_m = {"type": "keyDown", "modifiers": 1, "key": "m", "text": "m", "unmodifiedText": "m"}
    await browser.send("Input.dispatchKeyEvent", alt_m)
    await expect(page.locator("#mode")).to_have_attribute("aria-pressed", "true")


async def test_many_classes_leave_the_buttons_in_a_low_window(page, link):
    await page.set_viewport_size({"width": 1000, "height": 540})
    await visit(page, link)
    await go_to(page, 1)
    await expect(page.locator("#classes + .more")).to_be_visible()
    for name in "#item", "#skip", "#status":
        await expect(page.locator(name)).to_be_in_viewport(ratio=0.99)


async def test_a_long_item_scrolls_and_moves_no_control(page, link):
    await visit(page, link)
    more = page.locator("#item + .more")
    await go_to(page, 1)
    await expect(more).to_be_hidden()
    place = await page.locator("#classes").bounding_box()
    await go_to(page, 0)
    await expect(more).to_be_visible()
    assert await page.locator("#classes").bounding_box() == place
    for _ in range(40):
        await page.keyboard.press("PageDown")
    await expect(more).to_be_hidden()


@pytest.fixture
def tagged_json(run, review):
    Path("in.jsonl").write_text(json.dumps({"order": {"lines": [1, 2]}}))
    head = f"classes = {json.dumps(CLASSES)}\nmulti_label = true\n"
    Path("providers.toml").write_text(head + PROVIDER)
    run("classify", "in.jsonl", "--column", "order", "--output", "out.csv")
    return review("out.csv")[1]


async def test_json_is_indented_and_multi_label_shows_every_class(page, tagged_json):
    await visit(page, tagged_json)
    assert await page.inner_text("#item pre") == "[\n  1,\n  2\n]"
    await expect(page.locator("#classes button")).to_have_text(CLASSES)
    for typed in ("refund", "stolen"):
        await page.keyboard.type(typed)
        await keys(page, "Enter")
    await keys(page, "Backspace", "Enter")
    assert (stored("refund"), stored("lost-or-stolen")) == ({0: "yes"}, {0: "no"})


@pytest.fixture
def images(run, review):
    Path("images").mkdir()
    for shade in (0, 255):
        image = Image.new("LA", (8, 8))
        image.paste((shade, 255), (2, 2, 6, 6))
        image.save(f"images/{shade}.png")
    Path("providers.toml").write_text(f'classes = ["refund", "other"]\n{PROVIDER}')
    run("classify", "images", "--output", "out.csv")
    return review("out.csv")[1]


async def test_an_image_is_seen_before_it_is_labelled(page, images):
    may_load = asyncio.Event()

    async def hold(route):
        await may_load.wait()
        await route.continue_()

    await page.route("**/images/*", hold)
    await page.goto(images, wait_until="commit")
    await expect(page.locator("figcaption")).to_contain_text(".png")
    await page.keyboard.press("1")
    await expect(page.locator("#notice")).to_contain_text("before this row could be seen")
    may_load.set()
    await keys(page, "z", "1")
    await expect(page.locator("#enlarged img")).to_be_visible()
    await keys(page, "Escape")
    assert stored() == {}
    for _ in range(2):
        await ready(page)
        seen = Image.open(io.BytesIO(await page.locator("#item img").screenshot())).convert("L")
        assert seen.width > 200
        middle, edge = (seen.getpixel((x, seen.height // 2)) for x in (seen.width // 2, 10))
        assert abs(middle - edge) > 90
        await press(page, "1")
