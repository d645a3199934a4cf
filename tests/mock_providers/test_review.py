"""Classify, review in Chromium, and classify again, against the mock providers over HTTP."""

import asyncio
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.async_api import expect

import mock_providers
from tests.job.panel import read_output
from tests.review.conftest import review  # noqa: F401
from tests.review.reviewer import press

IS_GOOD = np.random.default_rng(0).random((300, 3)) < 0.5
TRUTH = np.where(IS_GOOD.sum(axis=1) >= 2, "good", "bad")


@pytest.fixture(scope="module")
def lopsided():
    with mock_providers.serve(models="tests.mock_providers.toys:lopsided") as server:
        yield server


def write_texts():
    lines = (f"{' '.join(np.where(row, 'good', 'bad'))} {n}\n" for n, row in enumerate(IS_GOOD))
    Path("in.csv").write_text("text\n" + "".join(lines))
    return ["in.csv", "--column", "text"]


def write_images():
    Path("images").mkdir()
    for n, row in enumerate(IS_GOOD):
        pixels = np.array([*np.outer(row, [255, 255]), divmod(n, 256)], np.uint8)
        Image.fromarray(pixels).save(f"images/{n:03}.{'png' if n % 2 else 'tiff'}")
    return ["images"]


@pytest.fixture(params=[write_texts, write_images])
def classify(request, run, lopsided):
    tables = (
        f'[[providers]]\nname = "{name}"\nprotocol = "instances"\nurl = "{lopsided.url(name)}"\n'
        "batch_size = 50\n"
        for name in lopsided.models
    )
    Path("providers.toml").write_text('classes = ["bad", "good"]\n' + "".join(tables))
    arguments = [*request.param(), "--output", "out.csv", "--max-error", "0.2"]
    return lambda: asyncio.to_thread(run, "classify", *arguments)


def accuracy():
    return np.mean([row["label"] for row in read_output()] == TRUTH)


@pytest.mark.slow
async def test_the_whole_loop(classify, review, page):  # noqa: F811
    assert "900 calls" in (await classify())[1]
    assert accuracy() < 0.7
    await page.goto(review("out.csv")[1])
    await expect(page.locator("#promise")).to_contain_text("Every item needs review")
    for _ in range(40):
        row = int((await page.inner_text("#place")).split()[1]) - 1
        if await page.locator("#item img").count():
            await expect(page.locator("#item img")).to_have_js_property("naturalWidth", 2)
        else:
            await expect(page.locator("#item")).to_contain_text(f" {row}")
        await press(page, "2" if TRUTH[row] == "good" else "1")
    await expect(page.locator("#promise")).to_contain_text("enough labels", timeout=20_000)
    await expect(page.locator("#accuracy")).to_contain_text("% to ")
    await page.keyboard.press("w")
    await expect(page.locator("#message")).to_contain_text("Wrote out.csv", timeout=20_000)
    written = read_output()
    assert (accuracy() > 0.95, sum(row["reviewed"] == "true" for row in written)) == (True, 40)
    printed = (await classify())[1]
    assert ("made 0 calls" in printed, "The labels are right" in printed) == (True, True)
    assert read_output() == written
