"""Where the personal data in a text is. Importing this takes seconds.

Presidio's recognizers are used without its engine, which downloads a model and logs the text's
words. Their patterns are matched here, since Presidio's own loop skips one that times out. Its
e-mail recognizer is left out: it fetches the public-suffix list, and passes private domains.
"""

import time
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex
from presidio_analyzer.predefined_recognizers import (
    CreditCardRecognizer,
    IpRecognizer,
    PhoneRecognizer,
)

from aggregator.privacy.addresses import ADDRESSES
from aggregator.privacy.birth_dates import BIRTH_DATES
from aggregator.privacy.field_names import as_words, kind_of_field
from aggregator.privacy.names import Names
from aggregator.privacy.national_ids import national_ids

SEARCH_SECONDS = 10.0

# Scripts written without spaces, where a change of script is all that ends an address.
_UNSPACED = r"[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Hangul}\p{Thai}&&\w]"
_SPACED = rf"[\w--{_UNSPACED}]"
_EMAIL = regex.compile(
    # (*SKIP) keeps a long run with no @ from being searched again from each of its characters.
    rf"(?:{_SPACED}[{_SPACED}.!#$%&'\u2019*+/=?^`{{|}}~\-]*+|{_UNSPACED}++)(*SKIP)[@\uff20]"
    rf"(?:[\w\-]++\.)+(?:(?=\p{{L}}){_SPACED}{{2,}}(?:-+{_SPACED}+)*|{_UNSPACED}{{2,}})",
    regex.VERSION1,
)
_SPELT_OUT_EMAIL = regex.compile(
    r"(?i)(?<![\w.+-])[\w.+-]{1,64}+(?:"
    r"(?:%40|&#64;| ?[(\[]at[)\]] ?)(?:[\w-]{1,63}+(?:\.| dot | ?[(\[]dot[)\]] ?)){1,4}"
    r"| at (?!the |a )(?:[\w-]{1,63}+ dot ){1,4})[a-z]{2,}"
)
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
# These are an address's signs in full width. Before Chinese or Japanese, the dot ends a sentence.
_WIDE_SIGN = regex.compile(rf"[\uff0b\uff0d\uff3f]|\uff0e(?={_SPACED})", regex.VERSION1)

# Presidio's own pattern lacks Mastercard's 2-series and 19 digits, and takes a list of years.
_CARD_START = r"(?<!\d)(?=[3-6]|2[2-7])"
_CARD_GROUPS = [(4, 4, 4, 4), (4, 4, 4, 4, 3), (4, 4, 4, 3), (4, 6, 5), (4, 6, 4)]
_CARDS = [
    _CARD_START + shape + r"(?!\d)"
    for shape in [
        r"(?<!\b\d{1,3}\.)\d{13,19}",  # Not a number's decimals.
        *(r"[\s.-]{1,3}".join(rf"\d{{{n}}}" for n in groups) for groups in _CARD_GROUPS),
    ]
]
_IBAN = regex.compile(
    r"(?i)(?<=\b|IBAN)(?:[A-Z]{2}|(?-i:[A-Z]{2})[ -])\d\d(?:[\s.-]{0,3}[A-Z\d]){11,30}"
)
# A currency or a bank's code may follow an IBAN with no space.
_IBAN_WORD = regex.compile(r"\w+?(?:\b|(?<=\d)(?=[A-Z]{3}\b|[A-Z]{6}))")

_THEN_A_NUMBER = r"(?:[\s:#.=\"'-]|\b(?:number|num|no|nr|is|was|me|us|on|at)\b){0,12}\K"
# These have no checksum, so only the words before them tell them from other numbers.
_BANK_NUMBERS = [
    rf"(?i)\b(?:account|acct|acc|a/c|routing|aba){_THEN_A_NUMBER}"
    r"(?!\d{4}-\d\d-\d\d\b|\d\d-\d\d-\d{4}\b|(?:19|20)\d\d[ -](?:19|20)\d\d\b)\d(?:[ -]?\d){6,}",
    rf"(?i)\b(?:sort[ -]?code|bsb){_THEN_A_NUMBER}\d(?:[ -]?\d){{5}}(?:[ ,/]{{1,3}}\d{{8}})?(?!\d)",
]
# A card that is mistyped, or that a spreadsheet has rounded, fails its checksum.
_NAMED_CARD = rf"(?i)\b(?:card|visa|mastercard|amex|cc){_THEN_A_NUMBER}\d(?:[ -]?\d){{12,18}}(?!\d)"
# Presidio knows only numbers in ranges that are in service. These go by their look.
_PHONES = [
    r"(?<![\d$]|\d[.-])(?:\+?1[ .-]?)?(?:\(\d{3}\) ?\d{3}[ .-]?|\d{3}[ .-]\d{3}[.-]|"
    r"[2-9]\d\d \d{3} )\d{4}(?!\d|-\d)",
    r"(?<![\d$]|\d[.-])(?:\(0[1-9]\d{1,3}\)|0[1-9]\d{1,3})[ -]\d{3,4}[ -]?\d{3,4}(?!\d|-\d)",
    r"(?<!\d)\+[1-9](?:[ ()-]{0,2}\d){8,14}(?!\d)",
    rf"(?i)\b(?:call|phone|telephone|tel|mobile|cell|fax|whatsapp){_THEN_A_NUMBER}"
    r"(?:\d{3}[ .-]\d{4}|\d{7,15})(?![ .-]?\d)",
]
_SEVEN_DIGITS = regex.compile(r"\d(?:[ ()./-]{0,3}\d){6}")
_UNCLOSED_BRACKET = regex.compile(r"[(\[](?![^(\[]*[)\]])")
# Presidio's phone search gives up silently after many near misses, and cannot be interrupted.
_WINDOW, _MARGIN = 1000, 60

# A field's name describes a short value, and says little about what is in a long text.
_LONGEST_VALUE = 200


class Finding(NamedTuple):
    start: int
    end: int
    kind: str


class _Rule(NamedTuple):
    kind: str
    pattern: regex.Pattern[str]
    accepts: Callable[[str], object] | None = None


class Finder:
    def __init__(
        self, patterns: Mapping[str, str], phone_regions: Sequence[str], model: str | None
    ) -> None:
        self._text_rules = [
            *(_Rule(kind, regex.compile(pattern)) for kind, pattern in patterns.items()),
            _Rule("EMAIL_ADDRESS", _EMAIL),
            _Rule("EMAIL_ADDRESS", _SPELT_OUT_EMAIL),
            *(_Rule("DATE_OF_BIRTH", pattern) for pattern in BIRTH_DATES),
            *(_Rule("STREET_ADDRESS", pattern) for pattern in ADDRESSES),
        ]
        self._number_rules = list(_number_rules())
        # With no region, numbers that have a country code are still found.
        self._phone = PhoneRecognizer(supported_regions=phone_regions or ["ZZ"])
        self._names = Names(model) if model else None

    def find(self, text: str, path: Sequence[str]) -> list[Finding]:
        """Return findings, which may overlap, the surest first. Raises TimeoutError.

        `path` names the fields that the text is in, from the outermost.
        """
        deadline = time.monotonic() + SEARCH_SECONDS
        findings = self._by_rules(text, deadline)
        if path and len(text) <= _LONGEST_VALUE:
            findings += self._after_name(path[-1], text, deadline)
        if text.strip() and (kind := kind_of_field(path)):
            findings.append(Finding(0, len(text), kind))
        if self._names and any(map(str.isalpha, text)):
            findings += map(Finding._make, self._names.find(text))
        return findings

    def _after_name(self, name: str, text: str, deadline: float) -> Iterator[Finding]:
        """Find what needs a word before it, as the digits of {"account": "55779911"} do."""
        lead = f"{as_words(name)}: "
        for start, end, kind in self._by_rules(lead + text, deadline):
            if start >= len(lead):
                yield Finding(start - len(lead), end - len(lead), kind)

    def _by_rules(self, text: str, deadline: float) -> list[Finding]:
        plain = regex.sub(r"[^\0-\x7f]|_", lambda match: _as_ascii(match[0]), text)
        return [
            *_matches(self._text_rules, text, deadline),
            *_disguised_emails(text, deadline),
            *_ibans(plain, deadline),
            *map(Finding._make, national_ids(text, plain, lambda: _left(deadline))),
            *_matches(self._number_rules, plain, deadline),
            *self._phones(plain, deadline),
        ]

    def _phones(self, plain: str, deadline: float) -> Iterator[Finding]:
        for first in range(0, len(plain), _WINDOW):
            offset = max(0, first - _MARGIN)
            window = plain[offset : first + _WINDOW + _MARGIN]
            if _SEVEN_DIGITS.search(window, timeout=_left(deadline)):
                for found in self._phone.analyze(window, ["PHONE_NUMBER"]):
                    start, end = offset + found.start, offset + found.end
                    if not first <= start < first + _WINDOW:  # It belongs to another window.
                        continue
                    # A bracket around the whole number is not part of it.
                    if _UNCLOSED_BRACKET.match(plain[start:end]):
                        start += 1
                    yield Finding(start, end, "PHONE_NUMBER")


def _disguised_emails(text: str, deadline: float) -> Iterator[Finding]:
    """Find addresses that are written in full width, or that hold an invisible character."""
    usual = _WIDE_SIGN.sub(lambda sign: unicodedata.normalize("NFKC", sign[0]), text)
    if (visible := _INVISIBLE.sub("", usual)) != text:
        hidden = {match.start() for match in _INVISIBLE.finditer(text)}
        positions = [position for position in range(len(text)) if position not in hidden]
        for match in _EMAIL.finditer(visible, timeout=_left(deadline)):
            yield Finding(positions[match.start()], positions[match.end() - 1] + 1, "EMAIL_ADDRESS")


def _ibans(plain: str, deadline: float) -> Iterator[Finding]:
    """Go by the checksum alone, since countries keep joining the registry."""
    for match in _IBAN.finditer(plain, overlapped=True, timeout=_left(deadline)):
        # The match may run on into the words that follow, so each word's end is tried.
        groups: list[str] = []
        is_found = False
        for word in _IBAN_WORD.finditer(match[0]):
            if is_found and word[0].isalpha():
                break
            groups.append(word[0])
            if _is_iban(groups):
                # One shorter run in 97 passes too, so the digits after it are still tried.
                is_found = True
                yield Finding(match.start(), match.start() + word.end(), "IBAN_CODE")


def _is_iban(groups: Sequence[str]) -> bool:
    code = "".join(groups)
    is_in_fours = all(len(group) == 4 for group in groups[:-1])
    is_prose = not is_in_fours and sum(map(str.isdigit, code)) < 8
    if len(code) < 15 or is_prose:
        return False
    return int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1


def _number_rules() -> Iterator[_Rule]:
    card = CreditCardRecognizer()
    for shape in _CARDS:
        # One digit is consumed, so that a near miss doesn't hide a card that begins inside it.
        yield _Rule(
            "CREDIT_CARD",
            regex.compile(rf"(?=(?P<finding_>{shape}))\d"),
            lambda found: card.validate_result(regex.sub(r"\D", "", found)),
        )
    yield _Rule("CREDIT_CARD", regex.compile(_NAMED_CARD))
    for shape in _BANK_NUMBERS:
        yield _Rule("BANK_NUMBER", regex.compile(shape))
    for pattern in IpRecognizer.PATTERNS:
        # Presidio passes an IPv6 address that touches a colon, as in "from:2001:db8::1".
        shape = pattern.regex.replace(r"(?<![\w:])", r"(?<!\w)").replace(r"(?![\w:]", r"(?!:?\w")
        yield _Rule("IP_ADDRESS", regex.compile(shape, regex.IGNORECASE), _has_digit)
    for shape in _PHONES:
        yield _Rule("PHONE_NUMBER", regex.compile(shape))


def _has_digit(found: str) -> bool:
    return any(map(str.isdigit, found))


def _matches(rules: Sequence[_Rule], text: str, deadline: float) -> Iterator[Finding]:
    for kind, pattern, accepts in rules:
        group = pattern.groupindex.get("finding_", 0)
        for match in pattern.finditer(text, timeout=_left(deadline)):
            if match[group] and (accepts is None or accepts(match[group])):
                yield Finding(*match.span(group), kind)


def _left(deadline: float) -> float:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    return seconds


def _as_ascii(character: str) -> str:
    """One character for one, so that positions hold. Other scripts come out as word breaks."""
    if character.isdecimal():
        return str(int(character))
    usual = unicodedata.normalize("NFKC", character)
    if len(usual) == 1 and usual.isascii() and usual != "_" and not usual.isdigit():
        return usual
    return {"Zs": " ", "Cf": " ", "Pd": "-", "Sc": "$"}.get(unicodedata.category(character), '"')
