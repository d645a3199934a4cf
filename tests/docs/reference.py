"""Write the reference pages that come from the source: `python -m tests.docs.reference`."""

import inspect
import re
import textwrap
from functools import cache

import tomli_w

import aggregator
from aggregator.cli import COMMANDS, command_named
from aggregator.config.learning import LearningSettings
from aggregator.config.local_model import LocalModelSettings
from aggregator.config.redaction import RedactionSettings
from aggregator.config.settings import SETTING_NAMES, Settings
from tests.conftest import ROOT

FOLDER = ROOT / "docs" / "reference"
MARK = "<!-- `make docs` writes the rest of this page from the source. -->"
_GROUPS = {
    "Asking providers": "Aggregator BlockingAggregator Provider Item",
    "Results": "Decision Result Spending Failure FailureKind",
    "Combining answers that you have": (
        "combine Fit combine_table TableFit Draw Search OnlineEnsemble"
    ),
    "Audits and scorecards": "Audit Estimate Scorecard ProviderScore DriftAlert",
    "Recordings": "read_recording Recording",
    "Ranking models": "rank_models rank_providers rank_domains Ranking DomainStatistics "
    "combine_by_distance meta_select Selection",
    "Extending": "Protocol register_protocol Redactor",
    "Errors": "AggregatorError ConfigError InputError StateError TooFewAnswersError BudgetError "
    "ReplyError",
}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(x.split()).replace("|", r"\|") for x in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


# The library's own front ends use the others.
_PUBLIC_OF_FIT = (
    *("weights", "fallback", "labels", "probabilities", "averaged", "confidence", "scores"),
    *("needs_review", "scorecard", "audit", "draw", "suggest_labels"),
)


@cache
def _package():
    import griffe

    return griffe.load("aggregator", search_paths=[ROOT], docstring_parser="google")


def _source_of(thing):
    def definitions(module):
        for member in module.members.values():
            if not member.is_alias:
                yield from definitions(member) if member.is_module else [member]

    found = [each for each in definitions(_package()) if each.name == thing.__name__]
    return next((each for each in found if each.parent.path == thing.__module__), found[0])


def commands():
    for name in COMMANDS:
        command = command_named(name)
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = [_shown(each) if each.required else f"[{_shown(each)}]" for each in arguments]
        yield f"## {name}"
        yield f"```text\n{' '.join(['aggregator', name, *usage])} [OPTIONS]\n```"
        yield command.help
        rows = ([f"`{_shown(x)}`", _default(x), x.help or ""] for x in command.params)
        yield table(["Argument or option", "Default", "Meaning"], rows)


def _shown(parameter):
    if parameter.param_type_name == "argument":
        return (parameter.metavar or parameter.name).upper()
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or 'VALUE'}"


def _default(parameter):
    is_plain = parameter.default is None or parameter.default is False
    return "required" if parameter.required else "" if is_plain else f"`{parameter.default}`"


def settings():
    own = [
        (x, LearningSettings if x in LearningSettings.model_fields else Settings)
        for x in SETTING_NAMES
    ]
    yield "## Top-level settings"
    yield _fields(sorted(own, key=lambda pair: pair[0] not in ("classes", "providers")))
    for title, model in [
        ("Each `[[providers]]` table", aggregator.Provider),
        ("The `[local_model]` table", LocalModelSettings),
        ("The `[redaction]` table", RedactionSettings),
    ]:
        yield f"## {title}"
        yield _fields((name, model) for name in model.model_fields)


def _fields(pairs):
    rows = []
    for name, model in pairs:
        field = model.model_fields[name]
        default = field.default if isinstance(field.default, int | float | str | tuple) else ()
        shown = "" if default == () else f"`{tomli_w.dumps({'x': default})[4:].strip()}`"
        rows.append([f"`{name}`", shown, _source_of(model)[name].docstring.value])
    return table(["Setting", "Default", "Meaning"], rows)


def python():
    names = " ".join(_GROUPS.values()).split()
    assert sorted(names) == sorted(aggregator.__all__), "give each public name a group"
    for title, group in _GROUPS.items():
        yield f"## {title}"
        for name in group.split():
            yield f"### {name}"
            yield from _described(_source_of(getattr(aggregator, name)))
            if name == "Audit":
                yield "The entries of `without`, and `cheapest`, have these fields."
                yield _attributes(_package()["_audit.Alternative"])
                yield "`reviewers` has these fields."
                yield _attributes(_package()["_audit.Reviewers"])


def _described(source):
    is_made_by_users = source.name in ("Aggregator", "OnlineEnsemble")
    if source.is_function or is_made_by_users:
        yield f"```text\n{_signature(source)}\n```"
    yield from _docstring(source)
    if not source.is_class or source.name in ("Provider", "BlockingAggregator"):
        return
    if bases := [str(base) for base in source.bases if str(base) in aggregator.__all__]:
        yield f"It is a kind of `{bases[0]}`."
    if not source.name.endswith("Error") and _public(source, "attribute"):
        yield _attributes(source)
    for method in _public(source, "function"):
        yield f"#### {source.name}.{method.name}"
        yield f"```text\n{_signature(method)}\n```"
        yield from _docstring(method)


def _public(source, kind):
    return [
        member
        for name, member in source.members.items()
        if member.kind.value == kind and not name.startswith(("_", "model_"))
        if source.name != "Fit" or name in _PUBLIC_OF_FIT
    ]


def _attributes(source):
    rows = ([f"`{each.name}`", each.docstring.value] for each in _public(source, "attribute"))
    return table(["Attribute", "Meaning"], rows)


def _signature(source):
    """Defaults come from the running code, since the source may name a constant."""
    owner = getattr(aggregator, source.parent.name) if source.parent.is_class else aggregator
    signature = inspect.signature(getattr(owner, source.name))
    kept = [
        x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"
    ]
    returns = "" if source.is_class or str(source.returns) == "None" else f" -> {source.returns}"
    is_awaited = inspect.iscoroutinefunction(getattr(owner, source.name))
    text = f"{'await ' * is_awaited}{source.name}{inspect.Signature(kept)}{returns}"
    return textwrap.fill(text, 100, subsequent_indent="    ")


def _docstring(source):
    for section in source.docstring.parsed:
        if section.kind.value == "parameters":
            rows = ([f"`{each.name}`", each.description] for each in section.value)
            yield table(["Argument", "Meaning"], rows)
            continue
        for paragraph in re.split(r"\n\n+", section.value):
            yield f"```pycon\n{paragraph}\n```" if paragraph.startswith(">>>") else paragraph


def page(make):
    """The text above the mark is written by hand, and is kept."""
    path = FOLDER / f"{make.__name__}.md"
    opening, _, _ = path.read_text(encoding="utf-8").partition(MARK)
    return path, opening + "\n\n".join([MARK, *make()]) + "\n"


MAKERS = commands, settings, python

if __name__ == "__main__":
    for path, text in map(page, MAKERS):
        path.write_text(text, encoding="utf-8")
