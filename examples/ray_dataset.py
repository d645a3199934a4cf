"""Classify a Ray Dataset: workers gather answers, their counts are merged, a second pass decides.

    pip install "ray[data]==2.61.0"
    python examples/ray_dataset.py reviews.csv --column text --config providers.toml --output out

See docs/how-to/run-on-ray.md.
"""

import argparse
import copy
import json
import os
import pickle
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import ray
from pyarrow import csv

from aggregator import (
    Aggregator,
    AggregatorError,
    BudgetError,
    ConfigError,
    InputError,
    Item,
    OnlineEnsemble,
)
from aggregator.tables import ReadOptions, open_table

RAY_RELEASE = "2.61.0"
ROWS_IN_A_BLOCK = 1000
ADDED = {"label": pa.string(), "confidence": pa.float64(), "needs_review": pa.bool_()}
ADDED |= dict.fromkeys(["fallback", "error", "answers", "failures"], pa.string())


def start_local_ray():
    """Start a Ray that listens only on loopback, and contacts no other host.

    Ray has no public setting for some of this, so read its source before changing `RAY_RELEASE`.
    """
    if ray.__version__ != RAY_RELEASE:
        raise ConfigError(
            f"Ray {ray.__version__} is not known to stay off the network; run "
            f'`pip install "ray[data]=={RAY_RELEASE}"`, or join a cluster with --address'
        )
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["TPU_VISIBLE_CHIPS"] = ""  # A TPU would be looked up in its cloud's metadata.
    # On Linux too, this binds to loopback, and skips finding the route to a public address.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with (
        # This process has already read that variable, when it imported Ray.
        patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),  # noqa: SLF001
        # The API server asks the clouds' metadata addresses where it is running, even with the
        # dashboard and usage reporting off. Nothing here needs it.
        patch.object(ray._private.node.Node, "start_api_server"),  # noqa: SLF001
    ):
        ray.init("local", include_dashboard=False)


def classify(dataset, config, to_item, workers=2, labels_column=None):
    """Return the rows in order, with the `ADDED` columns. `to_item` makes an item of a row.

    `labels_column` holds true labels for rows that were chosen at random, and is otherwise empty.
    """
    config = Path(config).absolute()
    checked = Aggregator.from_config(config, state=None, record=None, ledger=None, cache=None)
    settings = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    check_settings(settings)
    share = one_share(settings, checked.providers, workers)
    blank = blank_ensemble(checked)
    total = copy.deepcopy(blank)
    if (
        "state" in settings
        and (saved := config.parent / Path(settings["state"]).expanduser()).exists()
    ):
        total.merge(OnlineEnsemble.load(saved))
    if taken := ADDED.keys() & set(dataset.columns() or ()):
        raise InputError(f"the input already has the columns {sorted(taken)}; rename them")

    dataset.context.execution_options.preserve_order = True
    dataset = dataset.materialize()  # An unreadable row should fail before anything is spent.
    kept = [labels_column] if labels_column else []
    for row in dataset.select_columns(kept).iter_rows() if kept else ():
        if (label := true_label(row, labels_column)) and label not in blank.classes:
            raise InputError(f"{labels_column!r} holds a label that is none of the classes")
    blocks = workers * (1 + dataset.count() // (workers * ROWS_IN_A_BLOCK))
    answered = (
        dataset.repartition(blocks)
        .map_batches(
            Gather,
            fn_constructor_args=(config, share, to_item),
            compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=0,  # They mostly wait, so there may be more of them than cores.
            max_restarts=0,  # A restarted worker would ask again, with a fresh budget.
        )
        .materialize()  # Otherwise each pass below would ask again.
    )

    # `refined` learns from the latest items, and a file may be sorted by class.
    shuffled = answered.select_columns(["answers", *kept]).random_shuffle(seed=0)
    whole_blocks = {"batch_size": None, "batch_format": "pyarrow"}
    parts = shuffled.map_batches(learn, fn_args=(blank, labels_column), **whole_blocks)
    for row in parts.iter_rows():
        total.merge(pickle.loads(row["learnt"]))
    return answered.map_batches(decide, fn_args=(total, labels_column), **whole_blocks)


def learn(table, blank, labels_column):
    part = copy.deepcopy(blank)
    rows = [(json.loads(r["answers"]), true_label(r, labels_column)) for r in table.to_pylist()]
    for answers, _ in rows:
        if answers:
            part.update(answers)
    for answers, label in rows:  # Last, so that no label makes an update refit.
        if answers and label:
            part.teach(answers, label, chosen_at_random=True)
    return {"learnt": [pickle.dumps(part)]}


def decide(table, total, labels_column):
    decisions = []
    for row in table.select(["answers", "error", *filter(None, [labels_column])]).to_pylist():
        if label := true_label(row, labels_column):
            decisions.append({"label": label, "confidence": 1.0, "needs_review": False})
        elif row["error"]:
            decisions.append({"needs_review": True})
        else:
            decisions.append(vars(total.predict(json.loads(row["answers"]))))
    return with_columns(table, decisions, "label", "confidence", "needs_review", "fallback")


def true_label(row, column):
    cell = row.get(column)
    return "" if cell is None else str(cell).strip()


def check_settings(settings):
    names = ("frugal", "max_providers", "half_life", "local_model", "questions", "multi_label")
    unusable = {name: settings.get(name) for name in names}
    unusable["state in Redis"] = "://" in str(settings.get("state"))
    for name in filter(unusable.get, unusable):
        raise ConfigError(f"{name} can't be used on Ray; use `aggregator classify` instead")
    if "state" in settings:
        print("The state file is read, but not written, on Ray.", file=sys.stderr)


def blank_ensemble(aggregator):
    """It has the aggregator's method, and knows each provider's classes and family."""
    with tempfile.TemporaryDirectory() as folder:
        aggregator.save(Path(folder, "blank.npz"))
        return OnlineEnsemble.load(Path(folder, "blank.npz"))


def one_share(settings, providers, workers):
    """The settings that differ for a worker, so that together they keep the limits."""
    if workers < 1:
        raise ConfigError("workers must be 1 or more")
    share = {"state": None, "providers": []}
    for provider in providers:
        limits = {}
        if provider.rate_limit:
            limits["rate_limit"] = provider.rate_limit / workers
        if provider.concurrency:
            if provider.concurrency < workers:
                raise ConfigError(f"{provider.name!r} has less concurrency than there are workers")
            limits["concurrency"] = provider.concurrency // workers
        share["providers"].append(provider.model_copy(update=limits))
    if "max_calls" in settings:
        share["max_calls"] = settings["max_calls"] // workers
    if "max_cost" in settings:
        share["max_cost"] = settings["max_cost"] / workers
    return share


class Gather:
    def __init__(self, config, share, to_item):
        self.aggregator, self.to_item = Aggregator.from_config(config, **share), to_item
        rates = [provider.rate_limit for provider in share["providers"] if provider.rate_limit]
        self.pause = max((1 / rate for rate in rates), default=0)

    def __call__(self, table):
        rows = []
        # Ray may end a worker without warning, so the ledger is closed after every block.
        with self.aggregator.blocking() as aggregator:
            try:
                for result in aggregator.classify_many(map(self.to_item, table.to_pylist())):
                    failures = {name: str(why) for name, why in result.failures.items()}
                    rows.append(outcome(result.error, result.answers, failures))
            except BudgetError:
                rows += [outcome("this worker's budget is spent", {}, {})] * (
                    len(table) - len(rows)
                )
        time.sleep(self.pause)  # Reopening forgets when the last request left.
        return with_columns(table, rows, "error", "answers", "failures")


def outcome(error, answers, failures):
    return {"error": error, "answers": json.dumps(answers), "failures": json.dumps(failures)}


def with_columns(table, rows, *names):
    for name in names:
        table = table.append_column(name, pa.array([row.get(name) for row in rows], ADDED[name]))
    return table


def read(path, multiline=False):
    if path.suffix.lower() == ".csv":
        # Opening it refuses rows that stray quotation marks have joined, as a file job does.
        with open_table(path, ReadOptions(delimiter=",", multiline=multiline), has_items=False):
            pass
    if not ray.is_initialized():
        start_local_ray()  # Otherwise Ray would start by itself, open to the network.
    if path.suffix.lower() != ".csv":
        return ray.data.read_parquet(str(path))
    return ray.data.read_csv(
        str(path),
        parse_options=csv.ParseOptions(newlines_in_values=True),
        convert_options=csv.ConvertOptions(default_column_type=pa.string()),  # "007" is not 7.
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("input", type=Path, help="a CSV or Parquet file")
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True, help="a new folder, for Parquet")
    parser.add_argument("--column", help="the item; by default the whole row, as fields")
    parser.add_argument("--labels-column", help="true labels, for rows chosen at random")
    parser.add_argument("--sensitivity", type=int, default=0, help="of every item")
    parser.add_argument("--multiline", action="store_true", help="as for `aggregator classify`")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--address", help="of a running Ray cluster")
    given = parser.parse_args()

    def to_item(row):
        fields = {name: value for name, value in row.items() if name != given.labels_column}
        return Item(row[given.column] if given.column else fields, sensitivity=given.sensitivity)

    try:
        given.output.mkdir(mode=0o700, exist_ok=True)
        if any(given.output.iterdir()):
            raise InputError(f"{given.output} is not empty; name a new folder")
        if given.address and given.address != "local":
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            ray.init(given.address)
        dataset = read(given.input.absolute(), given.multiline)
        for column in {given.column, given.labels_column} - {None, *(dataset.columns() or ())}:
            raise InputError(f"there is no column {column!r} in {given.input}")
        labelled = classify(dataset, given.config, to_item, given.workers, given.labels_column)
        labelled = labelled.materialize()
        labelled.write_parquet(str(given.output.absolute()))
        missing = sum(row["label"] is None for row in labelled.select_columns("label").iter_rows())
        print(f"Wrote {labelled.count()} rows to {given.output}; {missing} have no label.")
        if missing:
            sys.exit(1)
    except (AggregatorError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main()
