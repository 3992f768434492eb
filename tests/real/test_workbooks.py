"""Workbooks in and out, with openpyxl as the other side."""

import datetime
import json
import zipfile

import openpyxl
import pytest

from support.scratch import Scratch, results


@pytest.fixture
def user(scratch: Scratch) -> Scratch:
    scratch.configure("agents.echo", command=["/bin/sh", "-c", "head -n 1"])
    return scratch


def rows_of(user: Scratch, source: str):
    with user.serve() as server:
        return [json.loads(row["item"]) for row in results(server.run(items_file=source))]


def refusal(user: Scratch, source: str) -> str:
    with user.serve() as server:
        result = server.call(items_file=source)
    assert result["isError"], result
    return result["content"][0]["text"]


def test_cells_read_as_the_sheet_shows_them(user: Scratch) -> None:
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append([None, "Orders, spring"])
    sheet.merge_cells("B1:G1")
    sheet.append([])
    sheet.append([None, "team", "id", "zip", "share", "date", "note"])
    sheet.append([None, "north", 123456789012, 501, 0.15, datetime.date(2026, 3, 1), 'a, "b"\nc'])
    sheet.append([None, None, 0.1 + 0.2, 10, 1, datetime.date(2026, 12, 31), True])
    sheet.merge_cells("B4:B5")
    for row in (4, 5):
        for column, code in zip("DEF", ["00000", "0%", "d mmm yyyy"], strict=True):
            sheet[f"{column}{row}"].number_format = code
    book.create_sheet("Empty")
    book.save(user.project / "Orders.XLSX")

    assert [list(row.values()) for row in rows_of(user, "Orders.XLSX")] == [
        ["north", "123456789012", "00501", "15%", "1 Mar 2026", 'a, "b"\nc'],
        ["north", "0.3", "00010", "100%", "31 Dec 2026", "TRUE"],
    ]


def test_a_sheet_has_to_be_named_among_several_and_formulas_need_their_values(
    user: Scratch,
) -> None:
    book = openpyxl.Workbook()
    for name, value in [("Q1 #1", "first"), ("Sums", "=1+1"), ("Lists", "hidden")]:
        sheet = book.create_sheet(name)
        sheet.append(["id", "text"])
        sheet.append([1, value])
    book["Lists"].sheet_state = "hidden"
    book.save(user.project / "a.xlsx")

    assert "sheets of data: Q1 #1, Sums." in refusal(user, "a.xlsx")
    assert rows_of(user, "a.xlsx#q1 #1") == [{"id": "1", "text": "first"}]
    assert "no stored values" in refusal(user, "a.xlsx#Sums")
    assert "Q1 #1" in refusal(user, "a.xlsx#Other")


def test_an_ods_reads_as_it_is_shown(user: Scratch) -> None:
    def cell(text, attributes=""):
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    rows = [cell("id") + cell("share"), cell("R&amp;D") + cell("15%", 'office:value="0.15"')]
    rows.append(cell("bare") + '<table:table-cell office:value="7"/>')
    rows = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    rest = (
        '<table:table-row table:number-rows-repeated="1048574">' + cell("") + "</table:table-row>"
    )
    with zipfile.ZipFile(user.project / "a.ods", "w") as archive:
        archive.writestr("content.xml", f'<table:table table:name="a">{rows}{rest}</table:table>')

    assert rows_of(user, "a.ods") == [{"id": "R&D", "share": "15%"}, {"id": "bare", "share": "7"}]


def test_an_export_has_the_same_cells_in_another_reader(user: Scratch) -> None:
    answer = {"text": "=1+1", "count": 2.5, "ok": True}
    schema = {"properties": {"text": {}, "count": {"type": "number"}, "ok": {"type": "boolean"}}}
    with user.serve() as server:
        server.run(
            task=json.dumps(answer) + "\n{{zip}}",
            items=[{"zip": "007", "note": "=SUM(A1)"}],
            result_schema=schema,
            output_file="out.xlsx",
        )

    header, row = openpyxl.load_workbook(user.project / "out.xlsx").active.rows
    cells = {name.value: (it.value, it.data_type) for name, it in zip(header, row, strict=True)}
    assert list(cells.items())[:7] == [
        ("index", (0, "n")),
        ("zip", ("007", "s")),
        ("note", ("=SUM(A1)", "s")),
        ("text", ("=1+1", "s")),
        ("count", (2.5, "n")),
        ("ok", (True, "b")),
        ("status", ("completed", "s")),
    ]
