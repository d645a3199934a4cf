import pytest
from numpy.testing import assert_allclose

from aggregator import OnlineEnsemble
from tests.simulation import as_stream, class_names, feed, simulate

EARLY = simulate([0.9, 0.75, 0.6, 0.5], 150)
LATE = simulate([0.3, 0.5, 0.9, 0.9], 60, seed=1)


@pytest.mark.parametrize("method", ["sml", "sml-soft", "refined"])
@pytest.mark.parametrize("while_making_room", ["nothing", "a newcomer", "a label"])
def test_a_refit_sees_the_stream_as_it_stood_when_planned(method, while_making_room):
    online = OnlineEnsemble(class_names(4), method)
    feed(online, EARLY.probabilities)
    stream = online._stream
    room = stream.make_buffers()
    feed(online, LATE.probabilities[:20])
    if while_making_room == "a newcomer":
        online.update({"new": "c0", "p0": "c0"})
    if while_making_room == "a label":
        for answers, truth in zip(as_stream(EARLY.probabilities[:30]), EARLY.truth, strict=False):
            online.teach(answers, f"c{truth}")
    expected, refit = stream.plan_refit().run(), stream.plan_refit(room)
    online.reset_provider("p0")
    feed(online, LATE.probabilities[20:])
    assert_allclose(refit.run().weights, expected.weights, atol=1e-12)
    assert stream.plan_refit().run().weights != pytest.approx(expected.weights, abs=0.01)
