"""Train on a folder, and run the paper's protocol on it: leave one domain out, over HTTP."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from aggregator import DomainStatistics, Provider, meta_select
from mock_providers._demo import experiment
from mock_providers._demo.display import comparison_table, progress_bars
from mock_providers._errors import MockProvidersError
from mock_providers._images import experts as storage
from mock_providers._images.encoder import load_encoder
from mock_providers._images.experts import Experts
from mock_providers._images.folder import Folder, Picture, read, scan
from mock_providers._images.serving import LOADER
from mock_providers._images.training import encode_folder, train_heads
from mock_providers._server import Server, start


@dataclass(frozen=True)
class _Domain:
    """Its images are read as they are sent, and never all held at once."""

    pictures: Sequence[Picture]

    @property
    def images(self) -> Iterator[bytes]:
        return (read(picture.path) for picture in self.pictures)

    @property
    def labels(self) -> list[str]:
        return [picture.label for picture in self.pictures]


def train_folder(root: Path, output: Path, encoder: str, heads: int, console: Console) -> None:
    storage.check_writable(output)
    with console.status("Reading the images"):
        folder = scan(root)
    _describe(folder, console)
    # A folder is named in full, so that the experts can be served from anywhere.
    source = str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder
    encode = load_encoder(source)
    with progress_bars(console) as progress:
        task = progress.add_task("Encode", total=sum(map(len, folder.domains.values())))
        features = encode_folder(folder, encode, partial(progress.advance, task))
        task = progress.add_task(f"Train {heads} heads a domain", total=len(folder.domains))
        trained = {}
        for seed, (name, pictures) in enumerate(folder.domains.items()):
            trained[name] = train_heads(pictures, features, heads, seed)
            progress.advance(task)
    storage.save(Experts(source, trained, features), output)
    console.print(f"Wrote {heads * len(trained)} experts to {output}", markup=False)


def evaluate_folder(root: Path, path: Path, keep: int, console: Console) -> None:
    experts = storage.load(path)
    with console.status("Reading the images"):
        folder = scan(root, known=experts.features)
    _describe(folder, console)
    _check(folder, experts, root, path)
    arguments = {"path": str(path), "expect_new_images": False}
    with start(models=LOADER, arguments=arguments) as server, progress_bars(console) as progress:
        accuracies = asyncio.run(leave_one_out(server, folder, experts, keep, progress))
    console.print("\n[bold]Accuracy on the held-out domain (%)")
    console.print(comparison_table(accuracies))


async def leave_one_out(
    server: Server, folder: Folder, experts: Experts, keep: int, progress: Progress
) -> dict[str, dict[str, float]]:
    """Return each method's accuracy on each domain, from the other domains' experts."""
    features = {
        name: [experts.features[picture.digest] for picture in pictures]
        for name, pictures in folder.domains.items()
    }
    statistics = {name: DomainStatistics.from_items(rows) for name, rows in features.items()}
    accuracies = {}
    for target, pictures in folder.domains.items():
        task = progress.add_task(f"Select for {target}, and classify it", total=len(pictures))
        providers = await _select(server, folder, experts, target, keep)
        run = await experiment.classify(
            providers, _Domain(pictures), partial(progress.advance, task), folder.classes
        )
        if run.failures:
            raise MockProvidersError(f"Experts failed on {target}: {run.failures}. Try again.")
        accuracies[target] = run.comparison(features[target], statistics)
    return accuracies


async def _select(
    server: Server, folder: Folder, experts: Experts, target: str, keep: int
) -> list[Provider]:
    samples = {
        name: _Domain(pictures[: experiment.SELECTION_SAMPLES])
        for name, pictures in folder.domains.items()
        if name != target
    }
    selection = await meta_select(
        candidates={
            source: [
                server.provider(name, batch_size=32, concurrency=1)
                for name in experts.names(source)
            ]
            for source in samples
        },
        samples={name: (list(sample.images), sample.labels) for name, sample in samples.items()},
        classes=folder.classes,
        keep=keep,
        deadline=experiment.DEADLINE,
    )
    return selection.providers


def _check(folder: Folder, experts: Experts, root: Path, path: Path) -> None:
    if len(folder.domains) < 3:
        raise MockProvidersError(
            f"{root} has two domains. Add a third: with one held out, a source's experts are "
            "chosen by their accuracy on another source."
        )
    for name, pictures in folder.domains.items():
        heads = experts.domains.get(name)
        is_same = heads is not None and set(heads.labels) == {p.label for p in pictures}
        if not is_same or any(picture.digest not in experts.features for picture in pictures):
            raise MockProvidersError(
                f"{path} was not trained on {name} as it now is. Run `mock-providers train` again."
            )


def _describe(folder: Folder, console: Console) -> None:
    sizes = ", ".join(f"{name} {len(pictures):,}" for name, pictures in folder.domains.items())
    for line in (f"{len(folder.classes)} classes. Images: {sizes}.", *folder.notes):
        console.print(line, markup=False, emoji=False)
