"""The service's pages in a browser, in front of the digit experts."""

import pytest
from playwright.async_api import expect

from aggregator import Aggregator
from aggregator.service.app import HttpService
from aggregator.service.limits import Limits
from tests.browser import fits_a_phone
from tests.service.conftest import serving

EXPERTS = ("mnist-0", "mfeat-0", "pendigits-0")


@pytest.mark.slow
async def test_the_examples_work_and_the_report_shows_an_outage(server, page, tmp_path):
    providers = [server.provider(name, retries=0) for name in EXPERTS]
    async with (
        Aggregator(list("0123456789"), providers) as aggregator,
        serving(HttpService(aggregator._engine, tmp_path, Limits(), None).app) as address,
    ):
        server.set_faults("mnist-0", outage=True)
        await page.goto(address)
        await page.get_by_role("link", name="Docs").click()
        for path, expected in {
            "/classify": '"label": "1"',
            "/labels": '"learnt": 0',
            "/v2/models/aggregator/infer": '"outputs"',
        }.items():
            route = page.locator(f".opblock:has([data-path='{path}'])")
            await route.locator(".opblock-summary-control").click()
            await route.get_by_role("button", name="Try it out").click()
            await route.get_by_role("button", name="Execute").click()
            await expect(route.locator(".live-responses-table")).to_contain_text(expected)
        for shade in range(3):  # Two failures are not yet an outage.
            await aggregator.classify([shade] * 256)
        await page.goto(f"{address}/report")
        await expect(page.locator("#status")).to_contain_text("1 of 3 providers is failing")
        await expect(page.locator("#status")).to_contain_text("503")
        assert await fits_a_phone(page)
