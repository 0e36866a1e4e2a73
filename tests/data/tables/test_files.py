import os
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.tables import delimited, frames
from rafa_jax._src.data.tables.files import read_table
from rafa_jax._src.data.tables.kinds import fit_schema
from tests.data.tables.reading import prepared, saved, table_of, values

CLEAN = pd.DataFrame(
    {"dose": [0.125, 1.375, np.nan, -2.0], "town": ["Malmö", "a, b", "Nice", "Nice"], "n": [1.0, 2, 3, 4]}
)
SCHEMA = fit_schema(pd.concat([CLEAN, CLEAN]), None, None)[0]
TEXT = CLEAN.to_csv(index=False)
SAVED = {
    "plain": TEXT,
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "bars": CLEAN.to_csv(index=False, sep="|"),
    "tabs in UTF-16": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    **{name: TEXT.encode(name) for name in ("utf-16-be", "utf-16-le", "utf-32", "cp1252")},
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.strip(),
    "title": f"Clinic export\n\n{TEXT}",
    "title with a comma": f"Export, May\n{TEXT}",
    "title with a comma over semicolons": "Export, May\n" + CLEAN.to_csv(index=False, sep=";", decimal=","),
    "padded title": f"Clinic export,,\n,,\n{TEXT}",
    "titles in pairs": f"Site,west wing\nPrinted,2031-05-06\nRows,4\n\n{TEXT}",
    "padded titles in pairs": f"Site,west wing,\nPrinted,2031-05-06,\n{TEXT}",
    "title of two lines": f'"Clinic\nexport"\n{TEXT}',
    "empty rows": TEXT.replace("\n", "\n,,\n\n \n"),
    "trailing delimiters": TEXT.replace("\n", ",\n"),
    "trailing delimiters below the header": TEXT.replace("\n", ",\n").replace("n,\n", "n\n", 1),
    "one trailing delimiter": TEXT.replace("2.0\n", "2.0,,\n"),
    "spaces": TEXT.replace("dose,town", " dose , town").replace("-2.0", " -2.0 ").replace(',"', ', "'),
    **{blank: CLEAN.to_csv(index=False, na_rep=blank) for blank in ("NA", "n/a", "?")},
}


def assert_clean(path):
    assert list(read_table(path)) == list(CLEAN)
    pd.testing.assert_frame_equal(values(SCHEMA, path), CLEAN, atol=1e-5)


@pytest.mark.parametrize("how", SAVED)
def test_text_as_people_save_it(tmp_path, how):
    assert_clean(saved(tmp_path, SAVED[how]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["é", "°C", "µg", "€", "½ ± ¼", "ÅÄÖ", "–"])
def test_the_shortest_files_keep_their_letters(tmp_path, encoding, word):
    for rest in ("1", "12"):  # An even number of bytes could be UTF-16.
        assert read_table(saved(tmp_path, f"a,b\n{word},{rest}\n".encode(encoding))).a.tolist() == [word]


def test_xlsx_and_parquet(tmp_path):
    CLEAN.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    CLEAN.to_parquet(tmp_path / "t.parquet")
    assert_clean(tmp_path / "t.xlsx")
    assert_clean(tmp_path / "t.parquet")


def test_parquet_keeps_numbered_categories_and_a_named_index(tmp_path):
    table_of(ward=[7, 3, 5]).astype({"ward": "category"}).rename_axis("bed").to_parquet(path := tmp_path / "t.parquet")
    assert prepared(path).schema.columns[0].categories == ("3", "5", "7")
    assert read_table(path).bed.tolist() == list(range(60))


def test_a_workbook_keeps_its_numbers_and_padded_codes_and_needs_the_values_of_the_formulas_in_use(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["dose", "text", "code", "double", "y"])
    for i in range(30):
        book.active.append([1.125, f"{i},5", 7 + i % 2, f"=2*A{i + 2}", i % 2])
        book.active.cell(i + 2, 3).number_format = "000"
    book.save(path := tmp_path / "t.xlsx")
    with pytest.raises(rafa.InputError, match="row 2, column 'double' holds a formula with no saved value"):
        prepared(path)
    first = values(prepared(path, ignore="double").schema, path).iloc[0]
    assert (first.dose, round(first.text, 4), first.code) == (1.125, 0.5, "007")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "valued.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v />", b"<v>2.25</v>").replace(b"<v></v>", b"<v>2.25</v>"))
    assert read_table(tmp_path / "valued.xlsx").double.tolist() == [2.25] * 30


def test_a_note_may_span_lines(tmp_path):
    table = read_table(saved(tmp_path, 'a,note,b\n1,"cough, fever\nrash, mild, old",2\n3,5\'11" tall,4\n'))
    assert table.note.tolist() == ["cough, fever\nrash, mild, old", "5'11\" tall"]


def test_a_row_of_words_in_a_double_spaced_file_is_no_header(tmp_path):
    assert list(read_table(saved(tmp_path, "doors,size\n\n2,big\n\nmore,small\n\n4,big\n"))) == ["doors", "size"]


def test_empty_rows_among_the_data_get_a_notice(tmp_path, caplog):
    table = read_table(saved(tmp_path, "a,b\n1,2\n,\n3,4\n\n5,6\n\n"))
    assert table.index.tolist() == [2, 4, 6] and "skipped the empty rows 3, 5." in caplog.text


@pytest.mark.parametrize(
    ("last", "rows", "said"),
    [
        ("Total,60,6.6", 3, "holds the totals"),
        (",60,6.6", 3, "holds the totals"),
        ("Average,20,2.2", 4, "looks like a row of totals"),
        (",60,1.5", 4, ""),
        ("Summer,25,1.5", 4, ""),
    ],
)
def test_a_last_row_of_totals(tmp_path, caplog, last, rows, said):
    table = read_table(saved(tmp_path, f"who,a,b\nAl,10,1.1\nBo,20,2.2\nCy,30,3.3\n{last}\n"))
    assert len(table) == rows and said in caplog.text and bool(said) == bool(caplog.text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n", "no rows"),
        (b"a,b\n\n,\n", "no rows"),
        (b"a,b, A\n1,2,3\n", "duplicate columns"),
        (b"a,b,c\n1,2,3\n4,5,6\n7,8", "row 4 has 2 cells"),
        (b"a,b\n1,2\n1,5,3\n2,2\n", "row 3 has 3 cells"),
        (b"a,b,c\n1,2,3\n4,5,6,\n7,8,9,\n1,2,3,4\n", "row 5 has 4 cells"),
        (b'a,b\n1,x\n2,"y\n3,z\n', "row 3: a quote that is not closed"),
        (b'a,b,c\n1,"x,2\n3,y,4\n', "row 2.*quote"),
        (b'a,b,c\n1,"x,2\n3,y,4\n5,z",6\n7,w,8\n', "row 2: a quote that is not closed"),
        (b'a,b,c\n1,2,"x\n3,4,"y"\n5,6,z\n', "row 2: a quote that is not closed"),
        (b"a,b\n" + b"1,x\n" * 99 + b'2,"y\n' + b"3,z\n" * 600_000, "row 101.*quote that is not closed"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81", "not text"),
        (b"PK\x03\x04 cut off", "xlsx"),
        (b"PAR1 cut off", "Parquet"),
        (b",".join(b"c%d" % i for i in range(20_001)), "above the limit"),
    ],
    ids=range(16),
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(rafa.InputError, match=f"t.csv.*{message}"):
        read_table(saved(tmp_path, content))


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as sparse:
        sparse.truncate(frames.MOST_BYTES + 1)
    with pytest.raises(rafa.InputError, match="above the limit of . GiB"):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("shape", [(100, 700), (70_000, 2)])
def test_wide_and_long_files_encode_as_their_numbers_do(tmp_path, shape):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=shape).round(3)).add_prefix("c")
    schema = fit_schema(table, None, None)[0]
    np.testing.assert_array_equal(schema.encode(saved(tmp_path, table, sep=";", decimal=",")), schema.encode(table))


def test_a_column_that_the_model_does_not_use_is_never_read(tmp_path):
    schema = prepared(table_of(dose=[0.5, 1.5, 2000])).schema
    for other in ('"3,4"', '"2,500"', "<5"):
        assert values(schema, saved(tmp_path, f"dose,other\n1.125,{other}\n")).dose[0] == pytest.approx(1.125, abs=1e-3)


def test_a_wide_header_with_commas_in_its_names_does_not_decide_the_delimiter(tmp_path):
    table = pd.DataFrame(np.arange(1200).reshape(3, 400)).add_prefix("the dose, in mg, as given on the ward on day ")
    table.to_csv(tmp_path / "t.csv", index=False, sep=";")
    np.testing.assert_array_equal(read_table(tmp_path / "t.csv").to_numpy(float), table)


@pytest.mark.parametrize(
    ("word", "encoding"), [("пульс", "cp1251"), ("年龄", "gbk"), ("ηλικία", "cp1253"), ("はい", "shift_jis")]
)
@pytest.mark.parametrize("rows", [0, 40_000])
def test_another_legacy_encoding_is_named_as_the_cause(tmp_path, word, encoding, rows):
    with pytest.raises(rafa.InputError, match="not text in the encoding"):
        read_table(saved(tmp_path, ("a,b\n" + "1,x\n" * rows + f"2,{word}\n").encode(encoding)))


@pytest.mark.parametrize("letter", ["é", "€", "😀"])
@pytest.mark.parametrize("before", [1, 2, 3])
def test_a_lone_letter_on_the_edge_of_a_block(tmp_path, letter, before):
    text = ("a,b\n" + "1,x\n" * 1000).ljust(delimited._BLOCK - before - 2, "1") + f",x{letter}\n"
    assert read_table(saved(tmp_path, text)).b.iloc[-1] == f"x{letter}"


def test_letters_that_could_be_wrong_are_shown(tmp_path, caplog):
    table = read_table(saved(tmp_path, ("a,b\n" + "1,x\n" * 40_000 + "2,café").encode("cp1252")))
    assert table.b.iloc[-1] == "café" and "Windows-1252. If 'café' has wrong letters" in caplog.text


@pytest.mark.parametrize("cell", ["x" * 100_000, "a/" * 50_000, "it's; a|b, \\ " * 7000], ids=range(3))
def test_a_long_cell_in_the_first_rows(tmp_path, cell):
    table = pd.DataFrame({"note": [cell, "b", "c"], "n": [1, 2, 3]})
    assert read_table(saved(tmp_path, table)).note.tolist() == table.note.tolist()


def test_a_pipe_is_read():
    reader, writer = os.pipe()
    os.write(writer, TEXT.encode())
    os.close(writer)
    assert read_table(f"/dev/fd/{reader}").town.tolist() == CLEAN.town.tolist()
    os.close(reader)


def workbook(folder, rows, merged=(), **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for name, value in cells.items():
        book.active[name] = value
    for cover in merged:
        book.active.merge_cells(cover)
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


def test_a_merged_cell_fills_what_it_covers_unless_it_is_a_caption(tmp_path):
    rows = [["Ward 4"], ["who", "labs"], [None, "K", "Cl"], ["P1", 1, 2], [None, 3, 4], ["P2", "ND"], ["The end"]]
    table = read_table(workbook(tmp_path, rows, ["A1:C1", "A2:A3", "B2:C2", "A4:A5", "B6:C6", "A7:C7"]))
    assert list(table) == ["who", "K", "Cl"]
    assert table.to_numpy().tolist() == [["P1", 1, 2], ["P1", 3, 4], ["P2", "ND", "ND"], ["The end", None, None]]


def test_spreadsheet_errors_are_blanks_and_escapes_are_undone(tmp_path, caplog):
    table = table_of(**{"dose_x000D_\n(mg)": [1.5, "#DIV/0!", 2.5, 4], "y": ["a", "b", "#REF!"]})
    path = workbook(tmp_path, [list(table), *table.to_numpy().tolist()])
    assert list(read_table(path)) == ["y", "dose (mg)"]
    for data, options in ((path, {}), (saved(tmp_path, table), {"categorical": "y"})):
        found = prepared(data, **options)
        assert found.classes == ["a", "b"] and np.isnan(found.schema.encode(path)[1, 0])
    assert "counting '#REF!'" in caplog.text and "'#DIV/0!' in" in caplog.text


def test_a_sheet_of_notes_is_skipped_and_a_second_table_is_refused(tmp_path, caplog):
    book = openpyxl.load_workbook(path := workbook(tmp_path, [["a", "b"], [1, 2]]))
    book.create_sheet("About", 0).append(["Printed in May"])
    book.save(path)
    assert read_table(path).b.tolist() == [2] and "read the sheet 'Sheet'" in caplog.text
    book["About"].append(["c", "d"])
    book.save(path)
    with pytest.raises(rafa.InputError, match="several sheets"):
        read_table(path)


def test_a_stray_cell_is_named_and_takes_no_room(tmp_path, caplog):
    path = workbook(tmp_path, [["a", "b"], *([i, 1] for i in range(40))], XFD50000="x")
    tracemalloc.start()
    shape = read_table(path).shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == (40, 2) and "XFD50000" in caplog.text and peak < 50e6


@pytest.mark.parametrize(
    ("cell", "kind", "options"),
    [
        ("x" * 1000, pa.string(), {}),
        ("x" * 1000, pa.string(), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (b"x" * 1000, pa.binary(1000), {}),
        (["x" * 1000], pa.list_(pa.string()), {}),
        ({"a": "x" * 1000}, pa.struct({"a": pa.string()}), {}),
    ],
    ids=["dictionary", "prefixes", "fixed", "list", "struct"],
)
def test_the_limit_counts_what_parquet_expands_to(tmp_path, monkeypatch, cell, kind, options):
    monkeypatch.setattr(frames, "MOST_BYTES", 100_000)
    pq.write_table(pa.table({"note": pa.array([cell] * 80, kind)}), path := tmp_path / "t.parquet", **options)
    assert len(read_table(path)) == 80
    pq.write_table(pa.table({"note": pa.array([cell] * 120, kind)}), path, **options)
    with pytest.raises(rafa.InputError, match="above the limit"):
        read_table(path)


def test_the_limits_count_empty_cells_and_merged_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MOST_BYTES", 100_000)
    with pytest.raises(rafa.InputError, match="above the limit"):
        read_table(workbook(tmp_path, [["a", "b"], ["x" * 1000, 0], *[[None, 1]] * 120], ["A2:A122"]))
    monkeypatch.setattr(frames, "MOST_CELLS", 1000)
    rows = [list("abcdefghijklmnopqrst"), *[[1]] * 60]
    for path in (workbook(tmp_path, rows), saved(tmp_path, ",".join(rows[0]) + "\n1" * 60)):
        with pytest.raises(rafa.InputError, match="limit of 1,000 cells"):
            read_table(path)
