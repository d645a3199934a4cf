"""Rows below the header that are no data."""

import csv
import io

import pytest

from tests.tables.common import SECRET, items, read, refusal

DATA = [["R_1", "good", "yes"], ["R_2", "bad", "no"]]
QUESTIONS = ["Response ID", "Why,\nin a few words?", "Again?"]
IMPORT_IDS = ['{"ImportId":"_recordId"}', '{"ImportId":"QID1_TEXT"}', '{"ImportId":"QID2"}']
EXPORTS = {
    "Qualtrics": [["ResponseId", "text", "Q2"], QUESTIONS, IMPORT_IDS],
    "Qualtrics, trimmed": [["who", "text", "Q2"], ["", "Why?", "2024"], ["", *IMPORT_IDS[1:]]],
    "Qualtrics, no questions": [["who", "text", "Q2"], IMPORT_IDS],
    "Qualtrics, no import ids": [["StartDate", "text", "Q2"], ["Start Date", "Why?", "Again?"]],
    "Qualtrics, older": [["id", "text", "Q2"], QUESTIONS, ["{'ImportId': 'responseId'}", "", ""]],
    "Qualtrics, legacy": [["V1", "text", "Q2"], ["ResponseID", "Why?", "Again?"]],
    "SurveyMonkey": [["Respondent ID", "Collector ID", "text"], ["", "", "First choice"]],
    "SurveyMonkey, a matrix": [["respondent_id", "text", ""], ["", "Food", "Service"]],
    "SurveyMonkey, trimmed": [["id", "text", "Again?"], ["", "Open-Ended Response", "Response"]],
    "a plain table": [["id", "text", "again"]],
}


@pytest.fixture(params=["csv", "xlsx"])
def table_of(request, tmp_path):
    def table_of(rows):
        path = tmp_path / f"in.{request.param}"
        if request.param == "csv":
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows(rows)
        else:
            with pytest.importorskip("xlsxwriter").Workbook(
                path, {"strings_to_numbers": True}
            ) as book:
                sheet = book.add_worksheet()
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
        return path

    return table_of


@pytest.mark.parametrize("form", EXPORTS)
@pytest.mark.parametrize("n_files", [1, 2])
def test_header_rows_are_left_out_with_a_note(table_of, form, n_files):
    table, rows = read(table_of([*EXPORTS[form], *DATA] * n_files), "text")
    assert [row.cells for row in rows] == DATA * n_files
    count = len(EXPORTS[form]) * n_files - 1
    starts = [note.partition(" header row")[0] for note in table.notes]
    assert starts == ([f"Left out {count} more"] if count else [])


def test_they_are_found_below_a_header_that_was_named(table_of):
    path = table_of([["A survey"], *EXPORTS["Qualtrics"], *DATA])
    assert items(path, "text", header_row=2) == ["good", "bad"]


def test_a_row_of_questions_without_a_tools_mark_is_asked_about(table_of):
    names, data = ["id", "Q1", "Q2"], [[f"R_{n}", "yes", "no"] for n in range(8)]
    path = table_of([names, ["Who", f"{SECRET}?", "Rate the food - Taste"], *data])
    assert "second header row" in refusal(path, "id")
    assert len(items(path, "id", header_row=1)) == 9
    assert len(items(table_of([names, ["7", "I cannot say", "Who knows?"], *data]), "id")) == 9


@pytest.mark.parametrize(
    "second",
    [
        ["Record ID", "Rater A", "Rater B"],
        ["", "Response", "Response"],
        ["ID", "1. Why?", "2. Why?"],
    ],
)
def test_a_row_of_names_above_ids_and_labels_is_asked_about(table_of, second):
    data = [[str(n), "yes", "no"] for n in range(8)]
    assert "second header row" in refusal(table_of([["id", "Q1", "Q2"], second, *data]), "id")


def test_a_joined_file_brings_its_byte_order_mark_along(save):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([["id", "text", "again"], *DATA])
    assert items(save("in.csv", f"\ufeff{text.getvalue()}" * 2), "text") == ["good", "bad"] * 2


@pytest.mark.parametrize(
    "rows",
    [
        [["text"], ["text"], ["more"]],
        [["1", "2", "3"], ["1", "2", "3"], ["1", "2", "2"]],
        [["a", "b", "c"], ["a", "b", "c"], ["b", "b", "c"]],
        [["gpt", "claude"], ["gpt", "claude"], ["gpt", "gpt"]],
        [["note", "kind"], ["", "Response"], ["x", "Question"]],
        [["id", "spam", "ham"], ["1", "spam", "ham"]],
        [["ann", "bob"], ["", "Response"], ["Question", "Response"]],
        [["id", "kind"], ["1", "Open-Ended Response"], ["2", "Rating"]],
        [["id", "field"], ["1", "Response ID"], ["2", "Start Date"]],
        [["Respondent ID", "text"], ["", "good"], ["2", "bad"]],
        [["collector_id", "text"], ["", "good"], ["2", "bad"]],
        [["id", "text"], ["1", '{"ImportId":"QID1"}']],
    ],
)
def test_data_that_resembles_them_stays(table_of, rows):
    table, found = read(table_of(rows), rows[0][0])
    assert [[str(cell or "") for cell in row.cells] for row in found] == rows[1:]
    assert not table.notes
