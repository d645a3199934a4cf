import json
import os
import subprocess
import sys
import textwrap
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from aggregator import AggregatorError, ConfigError, InputError
from aggregator.privacy import redaction
from aggregator.privacy.redaction import MAX_CHARACTERS, RedactionSettings, Redactor, make_redactor
from tests.base_install import needs

PERSONAL = {
    "EMAIL_ADDRESS": [
        "jo@example.com",
        "jo.bloggs+shop@mail.eu.example.co.uk",
        "JO_BLOGGS@EXAMPLE.COM",
        "o'brien@foo.test",
        "root@corp.internal",
        "josé.müller@bücher.example",
        "иван@пример.рф",
        "jo@xn--80ak6aa92e.xn--p1ai",
        "4155550132@sms.example.net",
        "\uff4a\uff4f\uff0b\uff41\uff20\uff46\uff4f\uff4f\uff0e\uff4a\uff50",  # In full width.
        "j\u200do@foo\u2060.te\u00adst",
    ],
    "PHONE_NUMBER": [
        "(415) 555-0132",
        "(415)555-0132",
        "415-555-0132",
        "415.555.0132",
        "415 555 0132",
        "4155550132",
        "555-123-4567",
        "1-800-555-0199",
        "+1 (415) 555-0132",
        "415\u2011555\u20110132",
        "020 7946 0958",
        "(020) 7946 0958",
        "07700 900123",
        "07400123456",
        "+44 7700 900123",
        "+44 (0)20 7946 0958",
        "0044 20 7946 0958",
        "+49 30 901820",
        "+33 1 23 45 67 89",
        "+91 98765 43210",
        "+8613800138000",
        "+٩٧١ ٥٠ ١٢٣ ٤٥٦٧",  # noqa: RUF001
    ],
    "CREDIT_CARD": [
        "4111111111111111",
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "4111.1111.1111.1111",
        "4111\u00a01111\u00a01111\u00a01111",
        "4111 1111\n1111 1111",
        "5555 5555 5555 4444",
        "2223 0031 2200 3222",
        "3782 822463 10005",
        "3056 930902 5904",
        "6205 5000 0000 0000 004",
    ],
    "IBAN_CODE": [
        "GB82WEST12345698765432",
        "GB82 WEST 1234 5698 7654 32",
        "de89 3704 0044 0532 0130 00",
        "BE68 5390 0754 7034",
        "FR14-2004-1010-0505-0001-3M02-606",
        "NO93 8601 1117 947",
    ],
    "IP_ADDRESS": [
        "192.0.2.17",
        "10.0.0.0/8",
        "192.168.001.010",
        "2001:db8::8a2e:370:7334",
        "2001:0DB8:85A3:0000:0000:8A2E:0370:7334",
        "::ffff:192.0.2.17",
        "fe80::1%eth0",
    ],
}
SURROUNDINGS = [
    "{}",
    "Try {} then tell me",
    "Mine is {}.",
    "({}), or",
    '"{}"!',
    "details:{};next",
    "First line\n{}\nlast line",
    "请联系{}谢谢",
    "Пишите: {}, спасибо",
    "🙂{}🙂",
]
ORDINARY = [
    "Paid $1,299.99 on 12/03/2024, down from £1499.00 or 1 299,00 €. 4.5/5, 10/10 would buy again.",
    "Ordered 2024-03-12 at 14:30:05, arrived 03-15-2024, returned 01.04.2024 10:15.",
    "The 1999 2001 2005 2011 vintages beat 2019-2021, and 2012 2016 2020 2024 too.",
    "A 1920x1080 screen, 3840 x 2160 at 120Hz, firmware v2.10.3, RTX 4090, 5000mAh.",
    "ISBN 978-0-306-40615-7, order 114-3941689-8772232, 1,000,000 sold, up +12.5%.",
    "I've had my account 2019-2024 and closed the account on 2024-03-12. Call me picky: 2 stars.",
    "Great value@4.99, thanks @support! Open 9-5, sizes 10 12 14 16, 100-200 pages.",
    "Pi is 3.141592653589793 and the score was 0.4111111111111111.",
    "I work at a dot com firm. Look at example.com, or meet me at noon.",
    "std::vector is fine :: really. Face::add too. Ratio 16:9.",
    "非常好用。2024年3月12日购买。价格1299元。",
    "",
]


def redactor_with(**settings):
    return make_redactor(RedactionSettings(**{"model": False, **settings}))


@pytest.fixture(scope="module")
def redactor():
    return redactor_with()


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    import spacy

    pipeline = spacy.blank("en")
    names = {"Zebedee Quill": "PERSON", "Ouagadougou": "GPE", "Tuesday": "DATE"}
    pipeline.add_pipe("entity_ruler").add_patterns(
        [{"label": label, "pattern": name} for name, label in names.items()]
    )
    folder = tmp_path_factory.mktemp("models") / "tiny"
    pipeline.to_disk(folder)
    return folder


@pytest.mark.parametrize(
    ("kind", "value"), [(kind, value) for kind, values in PERSONAL.items() for value in values]
)
def test_personal_data_is_replaced_whole_wherever_it_stands(redactor, kind, value):
    for around in SURROUNDINGS:
        assert redactor.redact(around.format(value)) == (around.format(f"<{kind}>"), [kind])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Sort code 20-00-00, account no. 55779911", "Sort code <B>, account no. <B>"),
        ("routing: 021000021 acct #000123456789", "routing: <B> acct #<B>"),
        ('{"account_number": "12345678"}', '{"account_number": "<B>"}'),
        ("Call me at 555-0132.", "Call me at <PHONE_NUMBER>."),
        ("Since 2999 4111 1111 1111 1111 12/27", "Since 2999 <CREDIT_CARD> 12/27"),
        ("1.4111 1111 1111 1111", "1.<CREDIT_CARD>"),
        ("_4111111111111111_ visa4111111111111111", "_<CREDIT_CARD>_ visa<CREDIT_CARD>"),
        ("BE68 5390 0754 7034 GB82WEST12345698765432", "<IBAN_CODE> <IBAN_CODE>"),
        ("DE89 3704 0044 0532 0130 00EUR", "<IBAN_CODE>EUR"),
        ("DE89370400440532013000COBADEFFXXX", "<IBAN_CODE>COBADEFFXXX"),
        ("My card is 4111 1111 1111 1112.", "My card is <CREDIT_CARD>."),
        ("u=jo%40foo.test&x", "u=<EMAIL_ADDRESS>&x"),
        ("Try jo at foo dot test, or jo [at] foo.test", "Try <EMAIL_ADDRESS>, or <EMAIL_ADDRESS>"),
        ("a@foo.test,b@foo.test", "<EMAIL_ADDRESS>,<EMAIL_ADDRESS>"),
        ("邮箱 用户@例子.公司", "邮箱 <EMAIL_ADDRESS>"),
        ("192.0.2.17:8080 [2001:db8::1]:443", "<IP_ADDRESS>:8080 [<IP_ADDRESS>]:443"),
    ],
)
def test_data_among_other_data(redactor, text, expected):
    redacted, kinds = redactor.redact(text)
    assert redacted == expected.replace("<B>", "<BANK_NUMBER>")
    assert len(kinds) == expected.count("<")


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_unchanged(redactor, text):
    assert redactor.redact(text) == (text, [])


def iban(country, account):
    remainder = int("".join(str(int(each, 36)) for each in f"{account}{country}00")) % 97
    return f"{country}{98 - remainder:02}{account}"


@pytest.mark.parametrize("country", ["BI", "DJ", "FK", "HN", "SO", "YE", "MA", "DE"])
@pytest.mark.parametrize("account", ["20000100123", "ABCD0001018861234567891234", "7" * 27 + "USD"])
def test_an_iban_of_any_country_goes_by_its_checksum(redactor, country, account):
    code = iban(country, account)
    spaced = " ".join(textwrap.wrap(code, 4))
    for written in [code, code.lower(), spaced, spaced.lower(), spaced.replace(" ", "-")]:
        assert redactor.redact(f"Pay {written} by noon")[0] == "Pay <IBAN_CODE> by noon"
    mistyped = code[:6] + str(int(code[6], 36) % 9 + 1) + code[7:]
    assert "IBAN_CODE" not in redactor.redact(mistyped)[1]


def test_an_iban_is_replaced_whole_when_its_start_has_a_right_checksum_too(redactor):
    start = iban("OM", "018000000129")
    whole = next(
        code for n in range(1000) if (code := iban("OM", f"018000000129{n:04}")).startswith(start)
    )
    assert redactor.redact(" ".join(textwrap.wrap(whole, 4)))[0] == "<IBAN_CODE>"


def test_overlapping_findings_leave_no_fragment():
    redactor = redactor_with(patterns={"REFERENCE": r"ref \w+", "TAIL": r"com/\d+"})
    assert redactor.redact("See ref jo@example.com/77, ref x.") == (
        "See <EMAIL_ADDRESS>, <REFERENCE>.",
        ["EMAIL_ADDRESS", "REFERENCE"],
    )


def test_phone_regions_add_national_forms(redactor):
    text = "Joignable au 01 99 00 12 34 ou 06 12 34 56 78"
    assert "06 12 34 56 78" in redactor.redact(text)[0]
    assert redactor_with(phone_regions=["FR"]).redact(text)[0].endswith("ou <PHONE_NUMBER>")
    assert redactor_with(phone_regions=[]).redact("+33.6.12.34.56.78")[0] == "<PHONE_NUMBER>"


def test_a_long_text_is_searched_throughout(redactor):
    # The length is prime, so that numbers fall across the edges of the search's windows.
    line = "Ring 4155550132 today. "
    count = MAX_CHARACTERS // 4 // len(line)
    assert redactor.redact(line * count)[0] == "Ring <PHONE_NUMBER> today. " * count


@pytest.mark.parametrize("filler", ["a", "a.", "a@", "1", "好", "f:", "Aa, ", "born ", "1 Aa "])
def test_a_long_run_does_not_time_out(redactor, filler):
    text = filler * ((MAX_CHARACTERS - 20) // len(filler))
    assert redactor.redact(text + " jo@example.com")[0].endswith(" <EMAIL_ADDRESS>")


def test_text_past_the_limit_is_refused(redactor):
    with pytest.raises(InputError, match="at most 100,000"):
        redactor.redact("a" * (MAX_CHARACTERS + 1))


def test_a_damaged_model_is_refused(tmp_path):
    (tmp_path / "config.cfg").write_text("not a model")
    with pytest.raises(ConfigError, match="cannot load"):
        redactor_with(model=tmp_path)


@needs("redact")
def test_a_time_out_is_an_error(monkeypatch):
    monkeypatch.setattr("aggregator.privacy.presidio.SEARCH_SECONDS", 0.05)
    with pytest.raises(AggregatorError, match="took too long"):
        redactor_with(patterns={"SLOW": r"(a|aa)+$"}).redact("a" * 60 + "!")


def test_a_recognizers_error_is_passed_on_without_the_text(monkeypatch):
    def fail(self, text, *arguments):
        raise ValueError(text)

    monkeypatch.setattr("presidio_analyzer.predefined_recognizers.PhoneRecognizer.analyze", fail)
    text = "canary 4155550132"
    with pytest.raises(AggregatorError, match="ValueError") as caught:
        redactor_with().redact(text)
    assert caught.value.__context__ is None
    assert "canary" not in "".join(traceback.format_exception(caught.value))


def test_a_model_finds_names_and_places_and_remembers_no_word(tiny_model):
    redactor = redactor_with(model=tiny_model)
    assert redactor.redact("Zebedee Quill left Ouagadougou on Tuesday, flabbergasted") == (
        "<PERSON> left <LOCATION> on Tuesday, flabbergasted",
        ["PERSON", "LOCATION"],
    )
    assert "flabbergasted" not in redactor._finder._names._pipeline.vocab.strings


def test_threads_may_share_a_redactor(tiny_model):
    redactor = redactor_with(model=tiny_model)
    with ThreadPoolExecutor(8) as pool:
        done = list(pool.map(redactor.redact, [f"w{n} Zebedee Quill" for n in range(100)]))
    assert done == [(f"w{n} <PERSON>", ["PERSON"]) for n in range(100)]


def test_an_installed_standard_model_is_used_unless_turned_off(tiny_model, tmp_path, monkeypatch):
    (tmp_path / "tiny_standard.py").write_text(
        f"import spacy\ndef load(**_): return spacy.load({str(tiny_model)!r})"
    )
    (tmp_path / "tiny_standard-1.dist-info").mkdir()
    (tmp_path / "tiny_standard-1.dist-info" / "METADATA").write_text("Name: tiny_standard")
    monkeypatch.setattr(redaction, "STANDARD_MODELS", ["absent_standard", "tiny_standard"])
    with pytest.raises(ConfigError, match="none is installed"):
        redactor_with(model=None)
    monkeypatch.syspath_prepend(tmp_path)
    assert redactor_with(model=None).redact("Ouagadougou")[1] == ["LOCATION"]
    assert redactor_with(model=False).redact("Ouagadougou")[1] == []
    assert RedactionSettings(model="tiny_standard").relative_to(tmp_path).model == "tiny_standard"


def test_a_models_path_may_be_relative(tiny_model):
    settings = RedactionSettings(model="tiny").relative_to(tiny_model.parent)
    assert make_redactor(settings).redact("Ouagadougou")[1] == ["LOCATION"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patterns": {"ID": "("}}, "ID is not a regular expression"),
        ({"patterns": {"ID": r"\d*"}}, "ID matches empty text"),
        ({"patterns": {r"ORD-\d+": "ID"}}, "name each kind"),
        ({"model": "en_no_such_model"}, "neither an installed spaCy model"),
        ({"model": True}, "or false for no model"),
        ({"model": ""}, "or false for no model"),
        ({"phone_regions": ["UK"]}, "such as 'GB'"),
        ({"pattern": {}}, "did you mean 'patterns'"),
    ],
)
def test_bad_settings_are_refused_before_any_text(settings, message):
    with pytest.raises(ConfigError, match=message):
        redactor_with(**settings)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "presidio_analyzer", None)
    with pytest.raises(ConfigError, match="`redact` extra"):
        redactor_with()


def test_the_interface_is_one_method(redactor):
    class Own:
        def redact(self, text):
            return text, []

    assert isinstance(redactor, Redactor)
    assert isinstance(Own(), Redactor)
    assert not isinstance(object(), Redactor)


WATCHED = """
import io, json, logging, socket, sys

sys.modules.update(dict.fromkeys(sys.argv[3:]))
attempts = []
def refuse_the_network(event, arguments):
    reaches_out = ("socket.connect", "socket.get", "socket.send", "subprocess.", "os.system")
    if event.startswith(reaches_out) and event != "socket.gethostname":
        attempts.append(event)
        raise OSError("refused by the test")
sys.addaudithook(refuse_the_network)
log = io.StringIO()
logging.basicConfig(level=logging.DEBUG, stream=log)
logging.captureWarnings(True)

from aggregator.privacy.redaction import RedactionSettings, make_redactor
early = sorted({"presidio_analyzer", "spacy"} & set(sys.modules))
redactors = [make_redactor(RedactionSettings(model=model)) for model in (False, sys.argv[1])]
kinds = [redactor.redact(sys.argv[2])[1] for redactor in redactors]
logging.getLogger("presidio-analyzer").debug("the user's own line")
seen = list(attempts)
try:
    socket.getaddrinfo("127.0.0.1", 0)
except OSError:
    pass
print(json.dumps({
    "early": early, "kinds": kinds, "attempts": seen, "guarded": attempts != seen,
    "log": log.getvalue(),
}))
"""


def check_that_nothing_escapes(model, home, hidden_packages=()):
    """Redact in a fresh process, without `model` and with it. Return the kinds that it adds."""
    text = (
        "Zebedee Quill flew to Ouagadougou, flabbergasted: xylo@quagga.com 4155550132 "
        "4111111111111111 GB82WEST12345698765432 192.0.2.17"
    )
    variables = {
        **{name: value for name, value in os.environ.items() if not name.startswith("XDG_")},
        "HOME": str(home),
        "TMPDIR": str(home),
        # Presidio's own searches would give up at once, and say so only in the log.
        "REGEX_TIMEOUT_SECONDS": "0",
    }
    command = [sys.executable, "-c", WATCHED, str(model), text, *hidden_packages]
    done = subprocess.run(command, env=variables, cwd=home, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["guarded"]
    assert report["attempts"] == report["early"] == []
    assert [path for path in home.rglob("*") if path.is_file()] == []
    assert "the user's own line" in report["log"]
    written = (report["log"] + done.stderr).lower()
    words = [word.strip(",:") for word in text.lower().replace("@", " ").split() if word != "to"]
    assert [word for word in words if word in written] == []
    without, with_model = report["kinds"]
    assert without == list(PERSONAL)
    return [kind for kind in with_model if kind not in without]


@pytest.mark.slow
def test_no_connection_is_made_no_file_written_and_no_word_logged(tiny_model, tmp_path):
    # Presidio imports these if it can, which takes seconds. The conformance test lets it.
    slow = ["torch", "transformers"]
    assert check_that_nothing_escapes(tiny_model, tmp_path, slow) == ["PERSON", "LOCATION"]
