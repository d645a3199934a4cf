"""Run `aggregator review` in this process, and use its page through HTTP."""

import sys

import pytest


def on_page(run, work, *flags, output="out.csv"):
    """Return what `work` makes of the page's client, and what the command printed.

    The page refits when its figures are asked for. On its own thread, timing would decide when the
    draw gets new sizes, and so which rows come next.
    """
    from starlette.testclient import TestClient

    from aggregator.review.session import Session

    results, progress = [], Session.progress

    def after_a_refit(session):
        if progress(session)["is_stale"]:
            session._replan()
        return progress(session)

    class Server:
        def __init__(self, app, deadline):
            self.app = app

        def run(self, listeners):
            root = self.app.routes[0].path.removesuffix("about")
            with TestClient(self.app, base_url=f"http://127.0.0.1{root}") as client:
                results.append(work(client))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aggregator.service.server.http_server", Server)
        patch.setattr(Session, "_keep_planning", lambda session: None)
        patch.setattr(Session, "progress", after_a_refit)
        patch.setattr("sys.path", [*sys.path])
        code, printed = run("review", output, "--no-browser", *flags)
    assert code == 0, printed
    return results[0], printed


def give_labels(client, label_of, count):
    """`label_of` takes a row's position. Return the figures once they count every label."""
    for _ in range(count):
        card = client.get("next").json()
        client.put(f"rows/{card['row']}", json={"label": label_of(card["number"] - 1)})
    return client.get("progress").json()
