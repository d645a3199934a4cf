"""Patterns for dates of birth. Only the words around one tell it from any other date."""

import regex

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    r"sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"[0-3]?\d(?:st|nd|rd|th|er)?"
_FULL_YEAR = r"(?:19|20)\d\d"
_YEAR = rf"(?:{_FULL_YEAR}|['\u2019]?\d\d)"
_GAP = r"[\s,./-]{1,3}"
_LAYOUTS = [
    rf"{_DAY}{_GAP}(?:of\s|de\s)?\p{{L}}{{3,12}}{_GAP}(?:de\s|of\s)?{_FULL_YEAR}",  # Any language.
    rf"{_DAY}(?:{_GAP})?(?:of\s)?{_MONTH}(?:(?:{_GAP})?{_YEAR})?",
    rf"{_MONTH}{_GAP}(?:the\s)?{_DAY}(?:{_GAP}{_YEAR})?",
    rf"{_MONTH}{_GAP}(?:of\s)?{_FULL_YEAR}",
    rf"{_FULL_YEAR}{_GAP}(?:\d\d?|{_MONTH}){_GAP}{_DAY}(?:T[\d:]{{5,8}}Z?)?",
    rf"\d\d?{_GAP}\d\d?{_GAP}{_YEAR}",
    r"\d{4}\s?[年년]\s?\d\d?\s?[月월]\s?\d\d?[日号일]?",
]
_STARTS, _ENDS = r"(?<![a-z\d])", r"(?![a-z\d])"
_DATE = rf"{_STARTS}(?:{'|'.join(_LAYOUTS)}){_ENDS}"
_DIGITS = rf"(?:\d{{8}}|\d{{6}}|{_FULL_YEAR}|\d\d?/\d\d?){_ENDS}"

_BIRTH = (
    r"(?:\b(?:born|d\.?o\.?b|d/o/b|(?:date|day|year)[\s_-]?of[\s_-]?birth|birth[\s_-]?date|"
    r"geboren|geb(?=\.)|geburts(?:datum|tag)|geboortedatum|née?\s(?:le|en)|naissance|nacimiento|"
    r"nacid[oa]|nac[ií]|nació|nat[oa]\s(?:il|a)|nascita|nascimento|nascid[oa]|född|født|"
    r"urodzenia|рождения|родил\w+)(?![a-z])|出生|生日|生年月日|생년월일)"
)
# Other dates often stand near these words, so the date has to follow at once.
_BIRTHDAY = r"\b(?:birthday|b-?day|b(?=\.)|birth(?=:))"
_LINKS = r"(?:[\s:=.,\"'(-]|\b(?:is|was|on|in|the)\b){0,10}"
_SAME_SENTENCE = r"(?:[^\d.!?]|(?<=\b(?:\w|st|geb))\.){0,40}?"

_SHAPES = [
    rf"{_BIRTH}{_SAME_SENTENCE}\K{_DATE}",
    rf"(?:{_BIRTH}|{_BIRTHDAY}){_LINKS}\K(?:{_DATE}|{_DIGITS})",
    rf"{_DATE}(?=[\s,(]{{0,3}}(?:is\s|was\s)?(?:(?:my|his|her|their)\s(?:birthday|{_BIRTH})"
    r"|dob\)|geboren|出生))",
]
BIRTH_DATES = [regex.compile(shape, regex.IGNORECASE) for shape in _SHAPES]
