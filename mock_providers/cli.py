"""The `mock-providers` command."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from aggregator import AggregatorError
from mock_providers import _language_models, _server
from mock_providers._cache import cache_folder
from mock_providers._config_file import KEY_VARIABLE, write_config
from mock_providers._demo.display import show_demo, show_training
from mock_providers._errors import MockProvidersError, require_extra
from mock_providers._faults import checked_faults
from mock_providers._images.commands import evaluate_folder, train_folder
from mock_providers._images.encoder import DEFAULT_ENCODER
from mock_providers._images.serving import LOADER
from mock_providers._messages import write_messages
from mock_providers._samples import N_SAMPLES, SAMPLE_EXPERTS, write_samples
from mock_providers._server import Server

__all__ = ["main"]

_EXPERTS, _HEADS = Path("experts.npz"), 10
_FOLDER_HELP = "Your own images, laid out as domain/class/image."

_app = typer.Typer(
    help="Small classifiers behind real HTTP, to try the aggregator on.",
    no_args_is_help=True,
    add_completion=False,
    # They can show local variables, and so the key.
    pretty_exceptions_enable=False,
)


@_app.command()
def demo(
    all_methods: Annotated[
        bool, typer.Option("--all-methods", help="Compare every method, as the paper does.")
    ] = False,
) -> None:
    """Classify handwriting from domains that the experts have never seen."""
    show_demo(Console(highlight=False), all_methods=all_methods)


@_app.command()
def train(
    folder: Annotated[Path | None, typer.Argument(help=_FOLDER_HELP)] = None,
    experts: Annotated[Path, typer.Option(help="The file to write.")] = _EXPERTS,
    encoder: Annotated[
        str, typer.Option(help="An image model on the Hugging Face Hub, or in a folder.")
    ] = DEFAULT_ENCODER,
    heads: Annotated[int, typer.Option(min=1, max=100, help="Experts for each domain.")] = _HEADS,
) -> None:
    """Train experts on a folder of images. With no folder, fill the digit experts' cache."""
    if folder is not None:
        train_folder(folder, experts, encoder, heads, Console(highlight=False))
    elif (experts, encoder, heads) != (_EXPERTS, DEFAULT_ENCODER, _HEADS):
        raise MockProvidersError("--experts, --encoder and --heads need a folder of images.")
    else:
        show_training(Console())
        typer.echo(f"The experts are cached in {cache_folder()}")


@_app.command()
def evaluate(
    folder: Annotated[Path, typer.Argument(help=_FOLDER_HELP)],
    experts: Annotated[Path, typer.Option(help="The file that `train` wrote.")] = _EXPERTS,
    keep: Annotated[int, typer.Option(min=1, help="Experts to select from each source.")] = 5,
) -> None:
    """Hold out each domain of a trained folder in turn, and compare every method on it."""
    evaluate_folder(folder, experts, keep, Console(highlight=False))


@_app.command()
def serve(
    experts: Annotated[
        Path | None, typer.Option(help="Serve what `train FOLDER` wrote, not the digit experts.")
    ] = None,
    language_models: Annotated[
        bool,
        typer.Option(
            "--language-models",
            help="Serve three stand-ins for language models, which need no PyTorch.",
        ),
    ] = False,
    port: Annotated[int, typer.Option(help="Loopback port; 0 takes a free one.")] = 8900,
    api_key: Annotated[
        str | None, typer.Option(envvar=KEY_VARIABLE, help="Require this bearer token.")
    ] = None,
    write: Annotated[
        Path | None, typer.Option("--write-config", help="Write a providers.toml here.")
    ] = None,
    samples: Annotated[
        Path | None,
        typer.Option(
            "--write-samples",
            help="Write pictures of digits to this folder. "
            "--write-config then lists three experts that have never seen them. "
            "With --language-models, write messages.csv and truth.csv there.",
        ),
    ] = None,
    latency: Annotated[float, typer.Option(help="Seconds before each reply.")] = 0.0,
    error_rate: Annotated[float, typer.Option(help="Share of requests that get a 500.")] = 0.0,
    throttle_rate: Annotated[float, typer.Option(help="Share of requests that get a 429.")] = 0.0,
    retry_after: Annotated[int, typer.Option(help="Seconds that a 429 asks for.")] = 1,
    outage: Annotated[bool, typer.Option("--outage", help="Answer everything with 503.")] = False,
    batch_seconds: Annotated[float, typer.Option(help="Seconds that a batch takes.")] = 0.0,
    faulty: Annotated[
        list[str] | None, typer.Option(help="Give the faults to this model only; repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seed of the random faults.")] = 0,
) -> None:
    """Serve every expert until interrupted."""
    faults = checked_faults(
        latency=latency,
        error_rate=error_rate,
        throttle_rate=throttle_rate,
        retry_after=retry_after,
        outage=outage,
        batch_seconds=batch_seconds,
    )
    if experts is not None and samples is not None:
        raise MockProvidersError("--write-samples is for the digit experts, not for --experts.")
    if experts is not None and language_models:
        raise MockProvidersError("Give either --experts or --language-models.")
    which: dict[str, Any] = {}
    listing: dict[str, Any] = {}
    if experts is not None:
        which = {"models": LOADER, "arguments": {"path": str(experts), "expect_new_images": True}}
    elif language_models:
        require_extra("starlette", "uvicorn", extra="service")
        which = {"models": _language_models.LOADER}
        listing = {"presets": _language_models.PRESETS, "settings": _language_models.SETTINGS}
    elif samples is not None:
        listing = {"names": SAMPLE_EXPERTS}
    with _server.start(api_key=api_key, port=port, seed=seed, **which) as server:
        server.set_faults(*faulty or (), **faults.model_dump())
        if write is not None:
            write_config(write, server, keyed=api_key is not None, **listing)
            typer.echo(f"Wrote {write}")
            if api_key is not None:
                typer.echo(f"Whatever reads it needs the key in {KEY_VARIABLE}.")
        if language_models:
            _introduce_language_models(server, samples)
        else:
            _introduce_experts(server, samples, are_digits=experts is None)
        while True:
            time.sleep(2)
            # Raises if the server's process has died.
            server.request_count(next(iter(server.models)))


def _introduce_language_models(server: Server, samples: Path | None) -> None:
    if samples is not None:
        messages, truth = write_messages(samples)
        typer.echo(f"Wrote {messages}, and its true labels in {truth}")
    typer.echo(f"Serving {', '.join(server.models)} at {server.base_url} until Ctrl-C.")


def _introduce_experts(server: Server, samples: Path | None, *, are_digits: bool) -> None:
    if samples is not None:
        write_samples(samples)
        typer.echo(f"Wrote {N_SAMPLES:,} pictures of digits in {samples}")
    first = next(iter(server.models))
    typer.echo(f"Serving {len(server.models)} experts until Ctrl-C. For example:")
    typer.echo(f"  POST {server.url(first)}")
    if are_digits:
        typer.echo(f"  POST {server.url(first, 'open-inference')}")


def main() -> None:
    try:
        _app()
    except (AggregatorError, MockProvidersError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(1) from None
