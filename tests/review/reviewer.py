"""What a person does on the review page, and what the journal then holds."""

import re

import numpy as np
from playwright.async_api import expect

from aggregator import read_recording

JOURNAL = "out.csv.journal.db"


async def ready(page):
    """Wait until the page accepts any key. Return the handle of its row."""
    return await (await page.wait_for_selector("[data-row]")).get_attribute("data-row")


async def press(page, key):
    """Press a key, and wait until the page shows another row."""
    before = await ready(page)
    await page.keyboard.press(key)
    await page.wait_for_selector(f"[data-row]:not([data-row='{before}'])")


async def keys(page, *names):
    """Press each key once the page is ready for it."""
    for name in names:
        await ready(page)
        await page.keyboard.press(name)
    await ready(page)


async def visit(page, link, name=None):
    await page.goto(link)
    await ready(page)
    if name:
        await page.fill("#reviewer", name)
        await keys(page, "Enter")
    return await shown(page)


async def shown(page):
    """Return the position of the row that the page shows."""
    await expect(page.locator("#place")).to_contain_text("Row")
    return int((await page.inner_text("#place")).split()[1].replace(",", "")) - 1


async def go_to(page, position):
    if not await page.is_visible("#go"):
        await page.click("#look summary")
    await page.fill("#go input", str(position + 1))
    await keys(page, "Enter")
    await expect(page.locator("#place")).to_contain_text(f"Row {position + 1:,} · looked up")


async def stop_the_clock(page):
    await page.clock.pause_at(await page.evaluate("Date.now() / 1000") + 5)


def reads(text):
    """Match text in which the page may have isolated names, for the sake of their direction."""
    return re.compile("[\u2068\u2069]*".join(map(re.escape, text)))


def stored(question=None):
    """Return the true labels by position."""
    recording = read_recording(JOURNAL, question)
    if recording.truth is None:
        return {}
    labelled = np.flatnonzero(recording.truth >= 0)
    return {int(n): recording.classes[recording.truth[n]] for n in labelled}
