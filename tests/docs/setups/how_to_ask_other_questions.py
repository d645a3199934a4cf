from pathlib import Path

from tests.docs import shop
from tests.docs.setups import how_to_classify_in_python
from tests.docs.setups.how_to_connect_a_provider import (
    keep_providers,
    mood,
    pretend_anthropic,
    pretend_google,
)


def prepare(workspace):
    how_to_classify_in_python.prepare(workspace)
    shop.write_reviews("reviews.csv", range(9))
    keep_providers(workspace)
    pretend_google(workspace)
    workspace.names["model"] = pretend_anthropic(
        workspace, lambda message: {"tone": mood(message), "urgency": "3"}
    )


def check(workspace):
    assert workspace.names["lines"] == ["4 3.33", "['hate', 'violence']", "0.95", "negative 2.75"]
    assert workspace.names["model"].call_count == 1 + 9
    header = Path("labelled.csv").read_text().splitlines()[0].split(",")
    assert {"tone_label", "tone_p_negative", "urgency_label"} <= set(header)
