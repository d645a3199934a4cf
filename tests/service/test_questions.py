import json
from statistics import fmean

import pytest

from tests.questions import TAGS, answers_to, config_text, items, tags_of


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "label_of", "key"),
    [("tags", tags_of, "answers"), ("both", answers_to, "answers"), ("both", answers_to, None)],
)
async def test_results_labels_and_pages(start, kind, label_of, key):
    client = await start(config_text(kind, "" if key else 'record = "answers.db"'))
    results = await client.classify(*items(120))
    assert ("labels" in results[0]) == (kind == "tags")
    labels = [
        {"ticket": result["ticket"], "label": label_of(n), "chosen_at_random": True}
        | ({key: result[key]} if key else {})
        for n, result in enumerate(results[:60])
    ]
    wrong = await client.post_json("/labels", {"labels": [labels[0] | {"label": "c0"}]})
    assert "labels[0].label: the true label must" in wrong.json()["error"]
    assert (await client.post_json("/labels", {"labels": labels})).json() == {"learnt": 60}
    audit, card = [(await client.get(path)).json() for path in ("/audit", "/scorecard")]
    assert list(audit["questions"]) == list(card["questions"]) == list(results[0]["questions"])
    assert audit["labels"] == 60
    assert audit["accuracy"]["value"] > 0.75
    headline = "wholly right in" if kind == "tags" else "on average over the questions"
    assert headline in (await client.get("/report")).text
    assert await client.metric(
        f'aggregator_labels_total{{label="{"hate" if kind == "tags" else "tone.c0"}"}}'
    )
    schema = (await client.get("/openapi.json")).json()
    example = schema["paths"]["/labels"]["post"]["requestBody"]["content"]["application/json"]
    assert (await client.post_json("/labels", example["example"])).status_code == 200
    if not key:
        assert len((await client.get("/suggestions?count=5")).json()["suggestions"]) == 5


@pytest.mark.parametrize("kind", ["tags", "both"])
async def test_the_schema_lists_the_fields_that_results_have(start, kind):
    client = await start(config_text(kind))
    good, bad = await client.classify(*items(1), float("nan"))
    schemas = (await client.get("/openapi.json")).json()["components"]["schemas"]
    assert bad["error_kind"] == "bad_item"
    parts = [("QuestionResult", each) for each in good["questions"].values()]
    for name, sent in [("Result", good), ("Result", bad), *parts]:
        assert sent.keys() <= schemas[name]["properties"].keys()
        assert sent.keys() >= set(schemas[name]["required"])


@pytest.mark.parametrize("kind", ["tags", "both"])
async def test_open_inference(start, kind):
    client = await start(config_text(kind))
    tensor = {"name": "text", "shape": [2], "datatype": "BYTES", "data": items(2)}
    reply = await client.post_json("/v2/models/aggregator/infer", {"inputs": [tensor]})
    outputs = {each["name"]: each for each in reply.json()["outputs"]}
    assert outputs["probabilities"]["shape"] == [2, len(TAGS) if kind == "tags" else 8]
    assert isinstance(json.loads(outputs["label"]["data"][0]), list if kind == "tags" else dict)
    assert ("score" in outputs) == (kind == "both")


async def test_a_single_question_gains_no_keys(start):
    client = await start()
    (result,) = await client.classify("yes")
    pages = [(await client.get(path)).json() for path in ("/audit", "/scorecard")]
    assert not {"score", "labels", "questions"} & result.keys()
    assert not {"questions", "mean_absolute_error"} & {*pages[0], *pages[1]}


@pytest.mark.parametrize("kind", ["tags", "both"])
async def test_a_results_own_answers_match_the_recording(start, kind):
    client = await start(config_text(kind, 'record = "answers.db"\ncache = "cache.db"'))
    results = [*await client.classify(*items(3)), *await client.classify(*items(3))]
    label = (tags_of if kind == "tags" else answers_to)(0)
    labels = [{"ticket": x["ticket"], "answers": x["answers"], "label": label} for x in results]
    assert (await client.post_json("/labels", {"labels": labels})).json() == {"learnt": 6}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tags", "both"])
@pytest.mark.parametrize("is_restarted", [False, True])
async def test_the_audit_is_of_what_was_served_for_each_question(start, kind, is_restarted):
    text = config_text(kind, 'record = "answers.db"')
    client = await start(text)
    results = await client.classify(*items(60))

    def truth_of(result):
        """It follows from the served labels, so a model that has learnt it gives other ones."""
        if kind == "tags":
            return [tag for tag in result["labels"] if tag != "hate"]
        tone, stars = (each["label"] for each in result["questions"].values())
        return {"tone": "c1" if tone == "c0" else tone, "stars": stars}

    for result in results:
        label = {"ticket": result["ticket"], "label": truth_of(result), "chosen_at_random": True}
        await client.post_json("/labels", {"labels": [label]})
    if is_restarted:
        await client.aggregator.aclose()
        client = await start(text)
    audits = (await client.get("/audit")).json()["questions"]
    if kind == "tags":
        expected = [fmean("hate" not in each["labels"] for each in results), 1, 1]
    else:
        expected = [fmean(each["questions"]["tone"]["label"] != "c0" for each in results), 1]
    assert [each["accuracy"]["value"] for each in audits.values()] == pytest.approx(expected)


async def test_a_renamed_class_does_not_seem_to_have_been_served_as_absent(start):
    client = await start(config_text("tags", 'record = "answers.db"'))
    results = await client.classify(*items(40))
    labels = [
        {"ticket": each["ticket"], "label": each["labels"], "chosen_at_random": True}
        for each in results
    ]
    await client.post_json("/labels", {"labels": labels})
    await client.aggregator.aclose()
    head = 'record = "answers.db"\nrenamed_classes = { hate = "abuse" }'
    client = await start(config_text("tags", head, tags=["abuse", *TAGS[1:]]))
    audit = (await client.get("/audit")).json()["questions"]["abuse"]
    assert fmean("hate" in each["labels"] for each in results) > 0.2
    assert audit["accuracy"]["value"] > 0.9
