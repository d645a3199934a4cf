import os
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

import mock_providers
from aggregator import Aggregator
from mock_providers import Digits, MockProvidersError, cli
from mock_providers._config_file import KEY_VARIABLE, write_config
from mock_providers._language_models import language_models
from mock_providers._samples import write_pictures, write_samples
from tests.docs import messages
from tests.mock_providers.shared import serve_command

MAIN = "from mock_providers.cli import main; main()"
AGGREGATOR = "from aggregator.cli import main; main()"


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["mock-providers", *arguments])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it.
    with pytest.raises(SystemExit) as raised:
        cli.main()
    return raised.value.code


def test_public_names():
    public = {name for name in vars(mock_providers) if not name.startswith("_")}
    assert public - {"cli", "data"} == set(mock_providers.__all__)


@pytest.mark.slow
def test_help_needs_no_extra():
    hide = "import sys; sys.modules.update(torch=None, starlette=None, uvicorn=None); "
    output = subprocess.check_output([sys.executable, "-c", hide + MAIN, "--help"], text=True)
    assert all(command in output for command in ("demo", "train", "serve"))


@pytest.mark.parametrize(
    ("command", "module"), [("demo", "torch"), ("train", "torch"), ("serve", "uvicorn")]
)
def test_a_missing_extra_is_named(command, module, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MOCK_PROVIDERS_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, module, None)
    assert run(monkeypatch, command) == 1
    assert "`mock` extra" in capsys.readouterr().err


@pytest.mark.slow
def test_train_says_where_the_cache_is(server, trained_cache, monkeypatch, capsys):
    assert run(monkeypatch, "train") == 0
    assert str(trained_cache) in capsys.readouterr().out


@pytest.mark.slow
def test_serve_writes_a_working_configuration(server, digits, tmp_path, monkeypatch):
    config = tmp_path / "providers.toml"
    monkeypatch.setenv(KEY_VARIABLE, "another-key")
    flags = ["--port=0", f"--write-config={config}", "--faulty=mfeat-2"]
    command = [sys.executable, "-c", MAIN, "serve", *flags, "--throttle-rate=1", "--retry-after=60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Serving 40") for line in process.stdout)
            with Aggregator.from_config(config).blocking() as agg:
                result = agg.classify(digits["mnist"].images[0])
        finally:
            process.terminate()
    assert len(result.answers) == 39
    assert result.failures["mfeat-2"].kind == "rate_limited"
    assert "another-key" not in config.read_text()


@pytest.mark.slow
def test_the_tutorial_needs_no_key_and_imports_no_torch(tmp_path, monkeypatch):
    # Every process inherits the path. An exit can't be caught as a failed import could.
    (tmp_path / "torch.py").write_text("import os; os._exit(99)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)

    def started(main, *arguments):
        command = [sys.executable, "-u", "-c", main, *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def finished(*arguments):
        with started(AGGREGATOR, *arguments) as process:
            printed, _ = process.communicate()
        assert process.returncode == 0
        return printed

    with ExitStack() as stack:
        mocks = stack.enter_context(started(MAIN, *messages.SERVE, "--port=0"))
        stack.callback(mocks.terminate)
        assert any(line.startswith("Serving") for line in mocks.stdout)
        assert "3 of 3 providers work" in finished("check", "--sample=My parcel is late.")
        job = ["messages.csv", "--column=text", "--output=out.csv", "--pilot=30"]
        assert "made 90 calls" in finished("classify", *job)
        assert "Wrote report.html" in finished("report", "out.csv", "--output=report.html")
        page = stack.enter_context(started(AGGREGATOR, "review", "out.csv", "--no-browser"))
        stack.callback(page.terminate)
        link = next(line.split()[-1] for line in page.stdout if line.startswith("Review at"))
        assert httpx.get(link, trust_env=False, timeout=30).status_code == 200


def test_a_description_teaches_the_language_models_new_words():
    for model in language_models().values():
        [plain] = model.predict(["The plug melted."], prompt="")
        [told] = model.predict(["The plug melted."], prompt="safety: Melting or fire.")
        assert model.labels[plain.index(max(plain))] != "safety"
        assert model.labels[told.index(max(told))] == "safety"


@pytest.mark.slow
def test_an_edited_configuration_is_never_overwritten(server, tmp_path):
    config = tmp_path / "providers.toml"
    write_config(config, server, keyed=False)
    write_config(config, server, keyed=False)
    config.write_text("deadline = 3")
    with pytest.raises(MockProvidersError, match="other contents"):
        write_config(config, server, keyed=False)
    assert config.read_text() == "deadline = 3"


@pytest.mark.slow
def test_the_digit_samples_come_with_experts_that_never_saw_them(request, tmp_path, monkeypatch):
    config, folder = tmp_path / "providers.toml", tmp_path / "digits"
    command = serve_command(request, monkeypatch)
    command("serve", f"--write-config={config}", f"--write-samples={folder}")
    assert len(list(folder.glob("*.png"))) == 1000
    with Aggregator.from_config(config).blocking() as agg:
        result = agg.classify((folder / "0000.png").read_bytes())
    assert list(result.answers) == ["optdigits-0", "mfeat-0", "pendigits-0"]


def test_samples_never_replace_other_pictures(tmp_path):
    (tmp_path / "0003.png").write_text("mine")
    with pytest.raises(MockProvidersError, match="other contents"):
        write_samples(tmp_path)
    assert (tmp_path / "0003.png").read_text() == "mine"


def test_samples_are_refused_for_other_experts(monkeypatch, capsys):
    assert run(monkeypatch, "serve", "--experts=experts.npz", "--write-samples=digits") == 1
    assert "is for the digit experts" in capsys.readouterr().err


def test_an_expert_reads_a_picture_as_its_pixels(server, digits, tmp_path):
    write_pictures(tmp_path, Digits(digits["mnist"].images[:1], []))
    providers = [server.provider("mfeat-0")]
    with Aggregator(classes=list("0123456789"), providers=providers).blocking() as agg:
        from_file = agg.classify((tmp_path / "0000.png").read_bytes())
        assert from_file.answers == agg.classify(digits["mnist"].images[0]).answers
