"""Patterns for street addresses.

An address has no checksum. It is known by a house number beside a word for a street, by the words
that introduce it, or by a postcode's layout. The flat, town and postcode around it go with it.
"""

import regex

_NUMBER = r"(?<![\w$£€]|\d[.,:])\d{1,6}[A-Za-z]?(?:[-/]\d{1,4}[A-Za-z]?)?\b"
_GAP = r"(?:,\s{0,3}|\s{1,3})"
_WORD = r"(?:(?:St|Mt|Dr|Jr|[NSEW])\.|\p{Lu}[\p{L}\p{M}'\u2019-]{0,30}+|\d{1,3}(?i:st|nd|rd|th))"
_PARTICLE = r"(?:de|del|della|dei|di|du|des|da|das|do|dos|la|las|le|les|los|upon|am)"
_NAME = rf"(?:{_PARTICLE}\h){{0,2}}(?:[dl]['\u2019])?{_WORD}"
_NAMES = rf"{_NAME}(?:\h{_NAME}){{0,3}}"

_UNIT = (
    r"(?:\b(?i:flat|apt|apartment|unit|suite|ste|studio|floor|room|building|block)\b\.?\h?#?|#)"
    r"(?:\d[\w-]{0,6}|[A-Z]\d{0,4})\b"
)
_UK_POSTCODE = r"[A-Z]{1,2}\d[A-Z\d]?\h?\d[ABD-HJLNP-UW-Z]{2}"
_CANADIAN_POSTCODE = r"[ABCEGHJ-NPRSTVXY]\d[A-Z]\h?\d[A-Z]\d"
_STATE_AND_ZIP = (
    r"(?:A[KLRSZ]|C[AOT]|D[CE]|FL|G[AU]|HI|I[ADLN]|K[SY]|LA|M[ADEINOPST]|N[CDEHJMVY]|O[HKR]|P[AR]|"
    r"RI|S[CD]|T[NX]|UT|V[AIT]|W[AIVY])\h\d{5}(?:-\d{4})?"
)
_AUSTRALIAN_STATE_AND_POSTCODE = r"(?:ACT|NSW|NT|QLD|SA|TAS|VIC|WA),?\h\d{4}"
_POSTCODE = (
    rf"(?:(?i:{_UK_POSTCODE}|{_CANADIAN_POSTCODE})|\d{{5}}-\d{{3,4}}|\d{{4}}\h?[A-Z]{{2}}"
    r"|\d{4}-\d{3}|\d\d-\d{3}|\d{3}\h\d\d|\d{4,6})\b(?![-/]\d)"
)
_TOWN_ENDS = r"(?=[.,;)\n]|$)"
_REST = (
    rf"(?:\.?\h(?:[NS][EW]?|[EW]|North|South|East|West)\b)?(?:\.?{_GAP}{_UNIT})?"
    rf"(?:\.?(?:{_GAP}{_NAMES}){{0,3}}{_GAP}{_POSTCODE}(?:\h{_NAMES})?"
    rf"|(?:\.?,\h?{_NAMES}{_TOWN_ENDS}){{0,2}})"
)

# The first few mean a street even in lower case. The others are everyday words too.
_PLAIN_STREETS = "street|st|road|rd|avenue|ave|lane|ln|boulevard|blvd|crescent|terrace|drive"
_STREETS = (
    f"{_PLAIN_STREETS}|alley|circle|cir|close|court|ct|dr|esplanade|gardens|gate|green|grove|"
    "heights|highway|hill|hwy|loop|mews|parade|park|parkway|pike|pkwy|place|pl|plaza|quay|ridge|"
    "rise|row|square|sq|trail|vale|view|walk|way|wharf"
)
_MEASURE = r"(?:second|sec|minute|min|hour|hr|day|week|month|year|mile|km|star|time)s?"
_NO_STREET_NAME = (
    r"(?:a|an|the|my|our|your|this|that|of|on|in|to|at|by|for|from|and|or|is|was|down|up|off|"
    rf"{_MEASURE}|lane|wheel|speed|[gmt]b|usb|hard|flash|disk|test)\b"
)
_ANY_CASE_NAME = rf"(?i:(?:\h(?!{_NO_STREET_NAME})[\p{{L}}\d'\u2019.-]{{1,30}}+){{1,3}}?)"
_ENGLISH = (
    rf"{_NUMBER}(?:,?(?:\h{_WORD}){{1,4}}\h(?=\p{{Lu}})(?i:{_STREETS})"
    rf"|,?{_ANY_CASE_NAME}\h(?i:{_PLAIN_STREETS})"
    rf"|(?:\h{_WORD}){{0,2}}\h(?:Highway|Hwy|Route|Road)\h\d{{1,4}})\b"
)
_FRENCH = (
    rf"{_NUMBER}(?:\h(?:bis|ter))?,?\h(?:(?i:avenue|av\.|boulevard|bd|place|quai|route|cours)"
    rf"\h{_NAMES}|(?i:rue|chemin|impasse|allée)\h(?:{_NAMES}|(?:{_PARTICLE}\h){{0,2}}\p{{L}}+))"
)
_STREET_ENDINGS = (
    "straße|strasse|str\\.|weg|platz|gasse|allee|damm|ufer|straat|laan|gracht|plein|kade|"
    "steeg|dreef|gatan|vägen|stigen|gränd|gade|vej|veien|gata|katu"
)
_STREET_BEGINNINGS = (
    r"Calle|calle|C/|Carrer|Avenida|avenida|Avda\.|Av\.|Paseo|Plaza|Rua|rua|Praça|Travessa|"
    r"Via|Viale|Vicolo|Strada|Piazza|Corso|ul\.|ulica|aleja|plac|ул\.|улица"
)
_NUMBER_LAST = (
    rf"\b(?:(?:\p{{Lu}}\p{{L}}{{1,30}}er\h(?=\p{{Lu}})|\p{{L}}{{3}})[\p{{L}}-]{{1,40}}+\.?"
    rf"(?<=(?i:{_STREET_ENDINGS}))|(?:{_STREET_BEGINNINGS})\h{_NAMES},?(?:\hn[.º°o]{{1,2}})?)"
    rf"\h?{_NUMBER}(?!\h{_MEASURE}\b)"
)
# Where a postcode and a town go with it, the street needs no word that we know.
_ANY_STREET = (
    rf"{_NUMBER},?(?:\h\p{{L}}[\p{{L}}'\u2019.-]{{0,30}}+){{1,4}}(?:{_GAP}{_UNIT})?"
    rf"(?:(?:,\s|\n){_NAMES}){{1,3}}{_GAP}(?:{_UK_POSTCODE}(?<![GT]B)|{_CANADIAN_POSTCODE}"
    rf"|{_STATE_AND_ZIP}|{_AUSTRALIAN_STATE_AND_POSTCODE})\b"
)
_ANY_STREET_NUMBER_LAST = (
    rf"\b{_NAMES},?\h{_NUMBER}(?:,\s|\n)(?!(?:19|20)\d\d\b)"  # Not "May 5, 2020 NY Times".
    rf"(?:\d{{5}}|\d{{4}}\h?[A-Z]{{2}}|\d\d-\d{{3}}),?\h{_NAMES}"
)
_BOX = r"\b(?i:p\.?\h?o\.?\h?box|post\hoffice\hbox|postfach|postbus)\h?#?\d{1,6}\b"
_INTRODUCTION = (
    r"(?i:\b(?:(?:live[sd]?|living|resides?|residing)\h(?:at|on)|moved\hto"
    r"|address(?:\h(?:is|was|to))?:?|(?:ship|deliver|send|post)(?:ped|ed)?(?:\hit)?\hto:?))"
)

_SHAPES = [
    rf"(?:{_UNIT}{_GAP})?(?:{_ENGLISH}|{_FRENCH}|{_NUMBER_LAST}|{_BOX}){_REST}",
    rf"(?:{_UNIT}{_GAP})?{_ANY_STREET}",
    _ANY_STREET_NUMBER_LAST,
    rf"{_INTRODUCTION}\s{{1,3}}\K(?:{_UNIT}{_GAP})?{_NUMBER}"
    rf"(?:,?\h{_NAMES}|{_ANY_CASE_NAME}\h(?i:{_STREETS})\b){_REST}",
    rf"\b(?i:live[sd]?|living)\h(?:at|on|in)\h\K{_NAMES}\h(?i:{_STREETS})\b{_REST}",
    # A house that has a name and no number, or a postcode alone. "M2 1TB" is a disk.
    rf"\b(?:{_NAMES},\s){{0,3}}(?:{_NAME}\h)?"
    rf"(?:{_UK_POSTCODE}(?<![GT]B)|{_CANADIAN_POSTCODE}|(?<=,\s){_STATE_AND_ZIP})\b",
    rf"\b(?i:post(?:al)?\h?code|zip(?:\h?code)?)(?:\his)?[\s:=\"']{{1,4}}\K{_POSTCODE}",
    r"\p{Han}{2,20}(?:\d{1,4}[号號]|\d{1,2}丁目[\d番地号-]{0,12})(?<=[路街道巷]\d+.|丁目.*)",
]
ADDRESSES = [regex.compile(shape) for shape in _SHAPES]
