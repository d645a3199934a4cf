"""Run `aggregator review` in this process, and use its page through HTTP."""

import sys
import time

import pytest


def on_page(run, work, *flags, output="out.csv"):
    """Return what `work` makes of the page's client, and what the command printed."""
    from starlette.testclient import TestClient

    results = []

    class Server:
        def __init__(self, app, deadline):
            self.app = app

        def run(self, listeners):
            root = self.app.routes[0].path.removesuffix("about")
            with TestClient(self.app, base_url=f"http://127.0.0.1{root}") as client:
                results.append(work(client))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aggregator.service.server.http_server", Server)
        patch.setattr("sys.path", [*sys.path])
        code, printed = run("review", output, "--no-browser", *flags)
    assert code == 0, printed
    return results[0], printed


def give_labels(client, label_of, count):
    """`label_of` takes a row's position. Return the figures once they count every label."""
    for _ in range(count):
        card = client.get("next").json()
        client.put(f"rows/{card['row']}", json={"label": label_of(card["number"] - 1)})
    while (progress := client.get("progress").json())["is_stale"]:
        time.sleep(0.05)
    return progress
