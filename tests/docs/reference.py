"""Write the reference pages that come from the source: `python -m tests.docs.reference`."""

import inspect
import json
import textwrap
from functools import cache

import aggregator
from aggregator.cli import COMMANDS, command_named
from aggregator.cli.job_flags import with_job_flags
from aggregator.cli.reading import with_reading_flags
from aggregator.cli.samples import with_sample_flags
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
    *("needs_review", "scorecard", "audit", "draw", "find", "suggest_labels"),
)


@cache
def _package():
    import griffe

    return griffe.load("aggregator", search_paths=[ROOT])


def _source_of(thing):
    def definitions(module):
        for member in module.members.values():
            if not member.is_alias:
                yield from definitions(member) if member.is_module else [member]

    found = [each for each in definitions(_package()) if each.name == thing.__name__]
    return next((each for each in found if each.parent.path == thing.__module__), found[0])


def _flags_of(with_flags):
    _, build = with_flags.args
    return list(inspect.signature(build).parameters)


_READING = _flags_of(with_reading_flags)
_SHARED_FLAGS = {
    "Job options": [flag for flag in _flags_of(with_job_flags) if flag not in _READING],
    "Reading options": _READING,
    "Sample options": _flags_of(with_sample_flags),
}


def commands():
    """Options that several commands share are listed once, at the end."""
    shared = {}
    for name in COMMANDS:
        command = command_named(name)
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = [_shown(each) if each.required else f"[{_shown(each)}]" for each in arguments]
        yield f"## {name}"
        yield f"```text\n{' '.join(['aggregator', name, *usage])} [OPTIONS]\n```"
        yield command.help
        own, links = {each.name: each for each in command.params}, []
        for title, flags in _SHARED_FLAGS.items():
            if own.keys() >= set(flags):
                shared[title] = [own.pop(flag) for flag in flags]
                links.append(f"the [{title.lower()}](#{title.lower().replace(' ', '-')})")
        if links:
            yield f"It also takes {' and '.join(links)}."
        yield _options(own.values())
    for title in _SHARED_FLAGS:
        yield f"## {title}"
        yield _options(shared[title])


def _options(parameters):
    rows = ([f"`{_shown(each)}`", f"{each.help} {_default(each)}"] for each in parameters)
    return table(["Option", "Meaning"], rows)


def _shown(parameter):
    if parameter.param_type_name == "argument":
        return (parameter.metavar or parameter.name).upper()
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or 'VALUE'}"


def _default(parameter):
    if parameter.required:
        return "Required." if parameter.param_type_name == "option" else ""
    is_plain = parameter.default is False or parameter.default in (None, "")
    return "" if is_plain else f"Default: `{parameter.default}`."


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
        shown = "" if default == () else f"`{json.dumps(default)}`"
        rows.append([f"`{name}`", shown, _source_of(model)[name].docstring.value])
    return table(["Setting", "Default", "Meaning"], rows)


def python():
    names = " ".join(_GROUPS.values()).split()
    assert sorted(names) == sorted(aggregator.__all__), "give each public name a group"
    for title, group in _GROUPS.items():
        yield f"## {title}"
        if title == "Errors":
            yield f"[Errors](errors.md) describes `{'`, `'.join(group.split())}`."
            continue
        for name in group.split():
            yield f"### {name}"
            yield from _described(_source_of(getattr(aggregator, name)))
            if name == "Audit":
                yield "The entries of `without`, and `cheapest`, have these fields."
                yield _members(_package()["_audit.Alternative"])
                yield "`reviewers` has these fields."
                yield _members(_package()["_audit.Reviewers"])


def _described(source):
    if source.is_function or source.name in ("Aggregator", "OnlineEnsemble"):
        yield f"```text\n{textwrap.fill(_signature(source), 100, subsequent_indent='    ')}\n```"
    yield _summary(source)
    if source.name == "Result":
        yield "It also has the attributes of `Decision`."
    if source.is_class and source.name not in ("Provider", "BlockingAggregator"):
        yield _members(source)


def _members(source):
    """`help` shows the rest of a method's docstring, but nothing of a field's."""
    lines = [f"- `{x.name}`: {_line(x.docstring.value)}" for x in _public(source, "attribute")]
    lines += [f"- `{_signature(x)}`: {_summary(x)}" for x in _public(source, "function")]
    return "\n".join(lines)


def _summary(source):
    return _line(source.docstring.value.partition("\n\n")[0])


def _line(text):
    return " ".join(text.split())


def _public(source, kind):
    return [
        member
        for name, member in source.members.items()
        if member.kind.value == kind and not name.startswith(("_", "model_"))
        if source.name != "Fit" or name in _PUBLIC_OF_FIT
    ]


def _signature(source):
    """Defaults come from the running code, since the source may name a constant."""
    owner = getattr(aggregator, source.parent.name) if source.parent.is_class else aggregator
    signature = inspect.signature(getattr(owner, source.name))
    kept = [
        x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"
    ]
    if source.name == "Aggregator":  # The page of settings lists them.
        kept = [x for x in kept if x.kind != x.KEYWORD_ONLY or x.name not in SETTING_NAMES]
        kept.append(inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD))
    returns = "" if source.is_class or str(source.returns) == "None" else f" -> {source.returns}"
    is_awaited = inspect.iscoroutinefunction(getattr(owner, source.name))
    return f"{'await ' * is_awaited}{source.name}{inspect.Signature(kept)}{returns}"


def page(make):
    """The text above the mark is written by hand, and is kept."""
    path = FOLDER / f"{make.__name__}.md"
    opening, _, _ = path.read_text(encoding="utf-8").partition(MARK)
    return path, opening + "\n\n".join([MARK, *make()]) + "\n"


MAKERS = commands, settings, python

if __name__ == "__main__":
    for path, text in map(page, MAKERS):
        path.write_text(text, encoding="utf-8")
