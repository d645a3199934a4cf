"""Classify files of two sizes against local mock providers, and compare time and peak memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
from common import markdown

import mock_providers

CLASSES = ["negative", "neutral", "positive"]


def models():
    """Three cheap stand-ins, so that the aggregator's own work is what shows."""
    answers = np.random.default_rng(0).dirichlet(np.ones(3), size=(3, 1024))
    answers = (answers + answers[0]) / 2

    def model(j):
        return mock_providers.Model(
            lambda texts: answers[j, [zlib.crc32(text.encode()) % 1024 for text in texts]], CLASSES
        )

    return {f"model-{j}": model(j) for j in range(3)}


def measure(folder, n_rows):
    """Return the command's seconds, CPU seconds and peak MiB."""
    with (folder / "in.csv").open("w") as file:
        file.write("id,text\n")
        file.writelines(
            f'{n},"Review {n}, which runs to a few more words"\n' for n in range(n_rows)
        )
    command = f"classify in.csv --column text --output {n_rows}.csv".split()
    began = time.monotonic()
    child = subprocess.Popen(
        [Path(sys.executable).with_name("aggregator"), *command],
        cwd=folder,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"the command exited with {child.returncode}")
    mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, mebibytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    sizes, rows = parser.parse_args().rows, []
    with (
        mock_providers.serve(models="files:models") as server,
        tempfile.TemporaryDirectory() as name,
    ):
        tables = [
            f'[[providers]]\nname = "{model}"\nprotocol = "instances"\n'
            f'url = "{server.url(model)}"\nbatch_size = 128\nconcurrency = 4'
            for model in server.models
        ]
        Path(name, "providers.toml").write_text("\n".join([f"classes = {CLASSES}", *tables]))
        for run in ("first run", "run again"):
            figures = [measure(Path(name), size) for size in sizes]
            for size, (seconds, cpu, memory) in zip(sizes, figures, strict=True):
                ratio = cpu / figures[0][1]
                rows.append(
                    [f"{size:,}, {run}", *(f"{x:.1f}" for x in (seconds, cpu, ratio, memory))]
                )
    print(markdown(["Rows", "Seconds", "CPU seconds", "CPU ratio", "Peak MiB"], rows))


if __name__ == "__main__":
    main()
