import pytest

from tests.privacy.test_redaction import redactor_with

ADDRESSES = [
    "31 Alder Street",
    "31 alder st",
    "31 ALDER ROAD",
    "7A St Mary's Close, York YO1 7HH",
    "Flat 2, 90 Tanner Way, Hull",
    "2150 N Juniper Blvd NW, Suite 40, Tulsa, OK 74103-2201",
    "88 W 42nd St.\nNew York, NY 10036",
    "6100 State Route 9",
    "P.O. Box 12, Regina SK S4P 3Y2",
    "Mill House, Hexham NE46 1AB",
    "Gartenstr. 5, 10115 Berlin",
    "Kölner Straße 12a",
    "3 rue de la Gare, 21000 Dijon",
    "Calle Mayor, 4",
    "5120 Heron Cove Apt. 4, Tulsa, OK 74103",
    "Flat 6, 11 Fuller fold, Hexham, NE46 1AB",
    "9 Wattle Chase, Orange NSW 2800",
    "Am Markt 3, 89073 Ulm",
]
BIRTH_DATES = [
    "born {}",
    "I was born on {}, in the north",
    "Born in St. Ives on {}.",
    "DOB: {}",
    "Birth: {}",
    "date_of_birth={}",
    "Her birthday is {}!",
    "{} is my date of birth",
]
DATES = ["8 June 1971", "8th of June", "Jun. 8, 1971", "1971-06-08", "8/6/71", "8. Juni 1971"]
ORDINARY = [
    "It is a 20 minute drive, or 3 miles down the road.",
    "The 2 TB drive came on 8 June 1971, 4 days late.",
    "Via Amazon 2 days is usual. The M2 1TB model is fine.",
    "I was born there. We left on 8 June 1971.",
    "A birthday present, ordered on 8 June.",
    "See the May 5, 2020 NY Times.",
    "Stubborn stains since 8/6/71.",
]


@pytest.fixture(scope="module")
def redactor():
    return redactor_with()


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize("around", ["{}", "It went to {}. Why?", "Mine ({}) is wrong"])
def test_an_address_is_replaced_whole(redactor, address, around):
    assert redactor.redact(around.format(address))[0] == around.format("<STREET_ADDRESS>")


@pytest.mark.parametrize(
    ("around", "address"),
    [
        ("I live at {} now", "4 The Maltings"),
        ("my address is {} ok", "12 willow close"),
        ("We live on {} now", "Tanner Way"),
        ("zip code: {}", "74103"),
    ],
)
def test_the_words_before_it_can_show_an_address(redactor, around, address):
    assert redactor.redact(address)[0] == address
    assert redactor.redact(around.format(address))[0] == around.format("<STREET_ADDRESS>")


@pytest.mark.parametrize("around", BIRTH_DATES)
@pytest.mark.parametrize("date", DATES)
def test_a_date_of_birth_is_replaced_whole(redactor, around, date):
    assert redactor.redact(around.format(date))[0] == around.format("<DATE_OF_BIRTH>")


@pytest.mark.parametrize("text", ORDINARY)
def test_other_numbers_and_dates_stay(redactor, text):
    assert redactor.redact(text) == (text, [])
