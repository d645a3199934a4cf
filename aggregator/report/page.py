"""Turn a `Report` into one HTML page that needs nothing else."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from aggregator._audit import FEWEST_COMPARED, is_measured, is_multi_label, telling
from aggregator._display import percent
from aggregator._results import ESTIMATES_NOTE
from aggregator.ensemble.assumptions import CHECK_ADVICE
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.agreement import FEWEST_ANSWERS
from aggregator.fit.audit import FEWEST_OF_A_GROUP
from aggregator.fit.scorecard import FEWEST_OF_A_CLASS
from aggregator.report import charts, text
from aggregator.report.data import Report
from aggregator.report.figures import MOST_PROVIDERS
from aggregator.report.findings import advised_set, better_method, findings_of, ranking_basis
from aggregator.report.method import prompts_of

MOST_CLASS_ROWS, MOST_CLASSES_BY_GROUP, REFRESH_SECONDS = 200, 8, 15
_STYLE = (files(__package__) / "templates" / "style.css").read_text("utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
# It allows this one style sheet and no `style` attribute, so sizes are SVG attributes.
POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; form-action 'none'"
)


def render(report: Report) -> str:
    advised = advised_set(report)
    dropped = [name for name in report.prices if advised and name not in advised.providers]
    sections = {
        name: Markup(_render("question.html", own, f"q{number}-", dropped=dropped))
        for number, (name, own) in enumerate(report.questions.items(), 1)
    }
    prompts = prompts_of(report)
    return _render("page.html", report, "", dropped=dropped, sections=sections, prompts=prompts)


def _render(template: str, report: Report, id_prefix: str, **more: object) -> str:
    shown = list(report.scorecard.providers if report.scorecard else ())[:MOST_PROVIDERS]
    page = _environment().get_template(template)
    return page.render(
        **more,
        at=id_prefix,
        report=report,
        card=report.scorecard,
        audit=report.audit,
        providers=len(report.weights if report.is_job else report.calls),
        failing=report.failing,
        findings=findings_of(report),
        better_method=better_method(report),
        weights=report.history and charts.line_chart(report.history, MOST_PROVIDERS),
        levels=report.frontier
        and report.frontier.sets
        and charts.level_chart(report.frontier.sets),
        agreement=charts.heat_map(report.agreement, shown, shown),
        strengths=charts.heat_map(report.strengths, shown),
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("aggregator.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        text.amount,
        text.count,
        text.duration,
        percent,
        text.points,
        text.moment,
        text.between,
    )
    environment.filters |= {
        f.__name__: f for f in (*filters, text.legible, text.name, text.sentence)
    }
    environment.globals |= {
        "STYLE": Markup(_STYLE),
        "POLICY": POLICY,
        "ESTIMATES_NOTE": ESTIMATES_NOTE,
        "FEWEST_ANSWERS": FEWEST_ANSWERS,
        "FEWEST_COMPARED": FEWEST_COMPARED,
        "FEWEST_OF_A_CLASS": FEWEST_OF_A_CLASS,
        "MOST_CLASS_ROWS": MOST_CLASS_ROWS,
        "FEWEST_LABELS": FEWEST_LABELS,
        "MOST_PROVIDERS": MOST_PROVIDERS,
        "CHECK_ADVICE": CHECK_ADVICE,
        "REFRESH_SECONDS": REFRESH_SECONDS,
        "SHADES": charts.SHADES,
        "FEWEST_OF_A_GROUP": FEWEST_OF_A_GROUP,
        "MOST_CLASSES_BY_GROUP": MOST_CLASSES_BY_GROUP,
    }
    wordings = is_measured, is_multi_label, ranking_basis, telling
    environment.globals |= {f.__name__: f for f in wordings}
    return environment
