"""Run `aggregator review` in this process, and use its page through HTTP."""

import sys

import pytest


def on_page(run, work, *flags, output="out.csv"):
    """Return what `work` makes of the page's client, and what the command printed.

    The page refits when its figures are asked for. On its own thread, timing would decide when the
    draw gets new sizes, and so which rows come next.
    """
    from starlette.testclient import TestClient

    from aggregator.review.planner import Planner
    from aggregator.review.session import Session

    results, progress = [], Session.progress

    def after_a_refit(session, reviewer):
        session.planner.current()
        return progress(session, reviewer)

    class Server:
        def __init__(self, app, deadline):
            self.app = app

        def run(self, listeners):
            root = self.app.routes[0].path.removesuffix("about")
            with TestClient(self.app, base_url=f"http://127.0.0.1{root}") as client:
                results.append(work(client))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aggregator.service.server.http_server", Server)
        patch.setattr(Planner, "_keep_planning", lambda planner: None)
        patch.setattr(Session, "progress", after_a_refit)
        patch.setattr("sys.path", [*sys.path])
        code, printed = run("review", output, "--no-browser", *flags)
    assert code == 0, printed
    return results[0], printed


def give(client, card, label, **who):
    """Label a card as the page does. `who` may give a `tab` and a `reviewer`."""
    body = {"label": label, "kind": card["kind"], "version": card["version"]}
    return client.put(f"rows/{card['row']}", json=body, params=who or None).json()


def give_labels(client, label_of, count, **who):
    """`label_of` takes a row's position. Return the figures once they count every label."""
    for _ in range(count):
        card = client.get("next", params=who).json()
        give(client, card, label_of(card["number"] - 1), **who)
    return client.get("progress", params=who).json()
