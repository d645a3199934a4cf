"""Identity numbers, found with Presidio's patterns and checksums.

About one random number in ten passes a check digit, so a checksum can't tell an identity number
from an order number. A number is taken only if its name is near, or if its layout is distinctive.
"""

from collections.abc import Callable, Iterator

import regex
from presidio_analyzer import predefined_recognizers

_PASSPORT = r"passports?|pasaporte|passaporto|passeport|reisepass\w*|passnummer|여권\w*"
_LICENCE = r"driv(?:ing|er['\u2019]?s?) licen[cs]e|dvla|führerschein\w*|patente|운전면허\w*"
# Countries share these layouts, so the kind names no country: it would often be the wrong one.
_SHARED_KINDS = {_PASSPORT: "PASSPORT", _LICENCE: "DRIVING_LICENCE"}
# Each of Presidio's recognizers has the names of its number, and any layout that needs no name.
# Presidio's own context words include "us", "tax" and "id", which stand beside many other numbers.
_IDS: dict[str, tuple[str, str | None]] = {
    "AuMedicare": (r"medicare", None),
    "AuTfn": (r"tfn|tax file", None),
    "CaSin": (r"(?-i:SIN|NAS)|social insurance|assurance sociale", None),
    "DeFuehrerschein": (_LICENCE, None),
    "DeHealthInsurance": (r"\w*versichertennummer|krankenversicherung\w*|kvnr", None),
    "DeIdCard": (r"(?:personal)?ausweis\w*", None),
    "DePassport": (_PASSPORT, None),
    "DeSocialSecurity": (r"\w*versicherungsnummer|rvnr|svnr", r"\d{8}[A-Z]\d{3}"),
    "DeTaxId": (r"steuer-?id\w*|identifikationsnummer|idnr|tax id", None),
    "DeTaxNumber": (r"steuernummer", None),
    "EsNif": (r"dni|nif", r"\d{8}-?[A-Z]"),
    "EsNie": (r"(?-i:NIE)", r"[XYZ]\d{7}-?[A-Z]"),
    "EsPassport": (_PASSPORT, None),
    "FiPersonalIdentityCode": (r"hetu|henkilötunnu\w+|identity code", r"\d{6}[-+A]\d{3}\w"),
    "InAadhaar": (r"aadhaa?r|uidai", None),
    "InPan": (r"(?-i:PAN)|pan card|permanent account", r"[A-Z]{3}P[A-Z]\d{4}[A-Z]"),
    "InPassport": (_PASSPORT, None),
    "InVoter": (r"voter|(?-i:EPIC)", None),
    "ItDriverLicense": (_LICENCE, None),
    "ItFiscalCode": (r"codice fiscale|fiscal code", r"(?i)[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]"),
    "ItIdentityCard": (r"carta d\W?i? ?identità|(?-i:CIE)", None),
    "ItPassport": (_PASSPORT, None),
    "KrDriverLicense": (_LICENCE, None),
    "KrFrn": (r"frn|외국인등록번호\w*", r"\d{6}-\d{7}"),
    "KrPassport": (_PASSPORT, None),
    "KrRrn": (r"rrn|resident registration|주민(?:등록)?번호\w*", r"\d{6}-\d{7}"),
    "NgNin": (r"(?-i:NIN)|nimc", None),
    "Nhs": (r"nhs", None),
    "PhPassport": (_PASSPORT, None),
    "PhTin": (r"(?-i:TIN)", None),
    "PhUmid": (r"umid", r"\d{4}-\d{7}-\d"),
    "PlPesel": (r"pesel", None),
    "SePersonnummer": (r"personnummer|personnr", r"(?:19|20)?\d\d[01]\d[0-3]\d[-+]\d{4}"),
    "SgFin": (r"nric|(?-i:FIN)", r"[STFGM]\d{7}[A-Z]"),
    "ThTnin": (r"thai (?:national )?id|\w*ประชาชน\w*", None),
    "TrNationalId": (r"kimlik|tckn", None),
    "UkDrivingLicence": (_LICENCE, r"[A-Z][A-Z9]{4}\d{6}[A-Z9]{2}\w[A-Z]{2}"),
    "UkNino": (r"national insurance|nino|(?-i:NI)", r"[A-Z]{2}(?: ?\d\d){3} ?[A-D]"),
    "UkPassport": (_PASSPORT, None),
    "UsItin": (r"itin|taxpayer", r"\d{3}-\d\d-\d{4}"),
    "UsLicense": (_LICENCE, None),
    "UsMbi": (r"medicare|mbi", r"\w{4}-\w{3}-\w{4}"),
    "UsPassport": (_PASSPORT, None),
    "UsSsn": (r"ssns?|social security", r"\d{3}([- ])\d\d\1\d{4}"),
    "ZaDriverLicense": (_LICENCE, None),
    "ZaIdNumber": (r"south african id|(?:sa|rsa) id|identity number", None),
    "ZaIncomeTaxNumber": (r"(?-i:SARS)|tax reference", None),
    "ZaPassport": (_PASSPORT, None),
}
# How many characters before a number, and after it, its name may stand.
_BEFORE, _AFTER = 60, 30
_SHORTEST = 6

_ANY_NAME = "|".join(dict.fromkeys(names for names, _ in _IDS.values()))
_GENERAL_NAMES = r"national id(?:entity|entification)?|id(?:entity)? card|my id|social"
_LINKS = r"number|num|no|nr|card|id|is|was|reads|ist|lautet|es|è|est|är|on|to"
# A number straight after such a name is taken even if it is mistyped, or of another country.
_NAMED = regex.compile(
    rf"(?i:\b(?:{_ANY_NAME}|{_GENERAL_NAMES})\b(?:[\s:#.=\"'(-]|\b(?:{_LINKS})\b){{0,12}})\K"
    r"(?!\d{4}([.-])\d\d\1\d\d\b|\d\d?([.-])\d\d?\2\d{4}\b|(?:19|20)\d\d[ -](?:19|20)\d\d\b)"
    r"(?!\d+\.\d\d\b(?![.-]\d))"
    r"(?:[A-Z]{1,5}[ -]?|[a-z]{1,2})?\d(?:[A-Z\d]|[ .-](?=\d)){5,30}+(?: [A-D]\b)?"
)
_OF_GOODS = regex.compile(
    r"(?i)(?<=\b(?:order|invoice|tracking|serial|part|sku|model|item|ticket|booking|batch)"
    r"(?:[\s:#.]|\b(?:number|no|id|code|is)\b){0,8})"
)
_STARTS = regex.compile(r"(?<![\w$]|\d[.-])")
_ENDS = regex.compile(r"(?!\w|[.-]\d)")
_SSN = regex.compile(r"(?<![\w$]|\d[.-])\d{3}-\d\d-\d{4}(?!\w|[.-]\d)")

_Found = tuple[int, int, str]


class _NationalId:
    def __init__(self, recognizer: str, names: str, layout: str | None) -> None:
        self._recognizer = getattr(predefined_recognizers, f"{recognizer}Recognizer")()
        self._kind = _SHARED_KINDS.get(names) or self._recognizer.supported_entities[0]
        self._names = regex.compile(rf"(?i)\b(?:{names})\b")
        self._layout = regex.compile(layout) if layout else None
        # One of the patterns looks ahead without limit, and takes nearly any code of ten letters.
        shapes = [each.regex for each in self._recognizer.patterns if ".*" not in each.regex]
        self._patterns = [regex.compile(shape, regex.IGNORECASE) for shape in shapes]

    def find(self, text: str, plain: str, left: Callable[[], float]) -> Iterator[_Found]:
        for pattern in self._patterns:
            for match in pattern.finditer(plain, timeout=left()):
                start, end = match.span()
                # One pattern for a driving licence takes as little as "B1".
                is_short = end - start < _SHORTEST
                if is_short or not (_STARTS.match(plain, start) and _ENDS.match(plain, end)):
                    continue
                is_distinctive = self._layout and self._layout.fullmatch(match[0])
                is_likely = (is_distinctive and not _OF_GOODS.match(plain, start)) or (
                    self._names.search(text[max(0, start - _BEFORE) : end + _AFTER])
                )
                if is_likely and self._is_valid(match[0].upper()):
                    yield start, end, self._kind

    def _is_valid(self, number: str) -> bool:
        try:
            # A recognizer with no checksum answers None.
            is_refuted = self._recognizer.validate_result(number) is False
            return not (is_refuted or self._recognizer.invalidate_result(number))
        except ValueError:  # Some patterns match what their own checksum can't read.
            return False


_NATIONAL_IDS = [_NationalId(recognizer, *rest) for recognizer, rest in _IDS.items()]


def national_ids(text: str, plain: str, left: Callable[[], float]) -> Iterator[_Found]:
    """`plain` is `text` in ASCII, letter for letter. `left` gives the seconds that remain."""
    if not any(map(str.isdigit, plain)):
        return
    for each in _NATIONAL_IDS:
        yield from each.find(text, plain, left)
    # Presidio passes a social security number that can't have been issued, such as a typo.
    for match in _SSN.finditer(plain, timeout=left()):
        if not _OF_GOODS.match(plain, match.start()):
            yield match.start(), match.end(), "US_SSN"
    # Only `text` has the names that aren't ASCII, and only `plain` has breaks between scripts.
    for form in dict.fromkeys([plain, text]):
        for match in _NAMED.finditer(form, timeout=left()):
            if sum(map(str.isdigit, match[0])) >= 5:
                yield match.start(), match.end(), "ID_NUMBER"
