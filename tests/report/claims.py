"""Read what a rendered report claims, as a reader would, and list the claims that conflict."""

import re
from collections import defaultdict
from html.parser import HTMLParser

SHARE = r"[<>]?(\d+(?:\.\d+)?)%"


class Line:
    """A row of a table, a level or a finding."""

    def __init__(self):
        self.text, self.cells, self.names, self.tags = "", [], [], []


class Claims(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.lines = defaultdict(str), defaultdict(list)
        self._section = self._line = self._within = None
        self._is_head = False
        self.feed(re.sub(r"\s+", " ", html))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag in ("section", "header"):
            self._section = attrs.get("id", tag)
        self._is_head |= tag == "thead"
        if tag in ("tr", "li", "label") and not self._is_head and attrs.get("class") != "divider":
            self._line = Line()
            self.lines[self._section].append(self._line)
        if tag in ("td", "th", "dt", "dd"):
            self.handle_data(" ")
        if self._line is None:
            return
        if attrs.get("class") == "more":
            self._line = None
        elif tag == "bdi":
            self._within = self._line.names
        elif attrs.get("class", "").startswith("tag"):
            self._within = self._line.tags
        elif tag in ("td", "th", "span"):
            self._line.cells.append("")

    def handle_endtag(self, tag):
        self._within = None
        self._is_head &= tag != "thead"
        if tag in ("tr", "li", "label"):
            self._line = None

    def handle_data(self, data):
        self.texts[self._section] += data
        if self._line is not None:
            self._line.text += data
            if self._within is not None:
                self._within.append(data)
            elif self._line.cells:
                self._line.cells[-1] += data

    def finding(self, pattern):
        return next((x for x in self.lines["summary"] if re.search(pattern, x.text)), None)

    def fact(self, name):
        return re.search(rf"{name} (\S+)", self.texts["header"])[1].replace(",", "")

    @property
    def scores(self):
        return {row.names[0]: row for row in self.lines["scorecard"] if row.cells}

    @property
    def advice(self):
        return [x for x in self.lines["summary"] if re.match("Ask only|Drop|Keep every", x.text)]

    @property
    def kept(self):
        """The providers that the opening says to ask."""
        everyone = set(self.scores)
        if not self.advice or self.advice[0].text.startswith("Keep"):
            return everyone
        (advice,) = self.advice
        if counted := re.search(r"Those (\d+) are", advice.text):
            named = set(advice.names[-int(counted[1]) :])
        else:
            claim = re.split(r", and save|\. ", advice.text)[0]
            named = set(re.split(", | and ", re.sub("^(Ask only|Drop) ", "", claim)))
        return named if advice.text.startswith("Ask") else everyone - named


def conflicts(html):
    page = Claims(html)
    checks = _accuracy, _ranking, _best, _advice, _measurement, _completeness
    return [conflict for check in checks for conflict in check(page)]


def _share(text):
    found = re.search(SHARE, text)
    return found and float(found[1])


def _accuracy(page):
    stated = {_share(page.fact("Accuracy"))}
    if headline := page.finding("of the time"):
        stated.add(_share(headline.text))
    if levels := page.lines["levels"]:
        stated.add(_share(levels[-1].cells[2]))
    if len(stated) > 1:
        yield f"there are several accuracies: {stated}"
    recalls = {row.names[0]: _share(row.cells[-1]) for row in page.lines["classes"]}
    for line in page.lines["summary"]:
        is_missed, is_unchecked = "its recall is" in line.text, "The recall of" in line.text
        if is_missed and recalls[line.names[0]] != _share(line.text):
            yield "a class has two recalls"
        if is_unchecked and any(recalls[name] is not None for name in line.names):
            yield "an unchecked recall has a figure"


def _ranking(page):
    ranked = [row for row in page.scores.values() if row.cells[0].strip().isdigit()]
    figures = [row.cells[2] for row in ranked]
    if ranked and "Ranked by" not in page.texts["scorecard"]:
        yield "the ranking has no basis"
    if len({"~" in figure for figure in figures}) > 1:
        yield "the ranking mixes estimates and measurements"
    if (shares := list(map(_share, figures))) != sorted(shares, reverse=True):
        yield "the ranking is out of order"


def _best(page):
    if not (line := page.finding("best single provider|looks the most accurate")):
        return
    best, (first, row) = line.names[0], next(iter(page.scores.items()))
    if best != first:
        yield f"the best provider is {best}, but {first} ranks first"
        return
    if "best single" in line.text and _share(line.text) != _share(row.cells[2]):
        yield "the best provider has two accuracies"
    coverage = row.cells[-3].strip()
    if _share(coverage) < 99 and not re.search(f"answered (only )?{coverage} of", line.text):
        yield "the best provider's coverage is not stated"
    if "is worse" in line.text:
        action = page.finding("^Ask only|^Take the answer of")
        if not action or action.names[0] != best or best not in page.kept:
            yield "a provider beats the combination, and the advice ignores that"
    elif best not in page.kept and "ranks first, but" not in page.advice[0].text:
        yield "the best provider is dropped without a reason"


def _advice(page):
    levels = page.lines["levels"]
    if len(page.advice) > 1 or (levels and not page.advice):
        yield "there is not exactly one piece of advice"
        return
    if page.kept != {name for name, row in page.scores.items() if "drop" not in row.tags}:
        yield "the advice and the scorecard keep different providers"
    if not levels:
        return
    advised = [level for level in levels if "advised" in level.tags]
    if [set(level.names) for level in advised] != [page.kept]:
        yield "the advice is not the advised level"
        return
    cheaper = levels[: levels.index(advised[0])]
    shortfalls = [[tag for tag in x.tags if "unanswered" not in tag] for x in cheaper]
    if not page.finding("is worse") and not all(shortfalls):
        yield "a cheaper level is as good as the advised one"
    own, full = (float(re.sub("[<,]", "", x.cells[1].split()[0])) for x in (*advised, levels[-1]))
    saving = re.search(f"and save {SHARE}", page.advice[0].text)
    if abs((float(saving[1]) if saving else 0) - 100 * (1 - own / full)) > 1:
        yield "the advice and its level save different amounts"


def _measurement(page):
    if page.fact("Accuracy") == "Unchecked":
        if page.lines["methods"] or "Right" in page.texts["confidence"]:
            yield "too few labels give a figure"
        return
    if "estimated" in page.texts["strengths"]:
        yield "strengths are estimated, although there are labels"
    cells = [cell for row in page.lines["strengths"] for cell in row.cells if "%" not in cell]
    if any(re.fullmatch(r"\s*\d+\s*", cell) for cell in cells):
        yield "a measured strength has no interval"


def _completeness(page):
    n_providers = int(page.fact("Providers"))
    if len(page.scores) != n_providers:
        yield "the scorecard lacks providers"
    for section in "drops", "agreement", "strengths", "classes":
        total = int(page.fact("Classes")) if section == "classes" else n_providers
        n_shown = len({row.names[0] for row in page.lines[section]})
        way = rf"leaving out {total - n_shown:,} \w+\. aggregator evaluate"
        if 0 < n_shown < total and not re.search(way, page.texts[section]):
            yield f"the table of {section} is cut without a way to the rest"
