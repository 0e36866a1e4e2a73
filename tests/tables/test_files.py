import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.tables import files as table_files
from rafa_jax._src.tables.cells import read_number
from rafa_jax._src.tables.files import read_table
from rafa_jax._src.tables.price_list import Item, read_price_list

CLEAN = pd.DataFrame(
    {"dose": [0.125, 1.375, np.nan, -2.0], "town": ["Malmö", "a, b", "Nice", "Nice"], "n": [1.0, 2, 3, 4]}
)
TEXT = CLEAN.to_csv(index=False)
SAVED = {
    "plain": TEXT.encode(),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=",").encode(),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=",").encode(),
    "tabs in UTF-16": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "UTF-16 without a mark": TEXT.encode("utf-16-be"),
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": TEXT.replace("\n", "\r").encode(),
    "Windows-1252": TEXT.encode("cp1252"),
    "title": f"Clinic export\n\n{TEXT}".encode(),
    "title with a comma": f"Export, May\n{TEXT}".encode(),
    "padded title": f"Clinic export,,\n,,\n{TEXT}".encode(),
    "empty rows": TEXT.replace("\n", "\n,,\n\n").encode(),
    "trailing delimiters": TEXT.replace("\n", ",\n").encode(),
    "spaces": TEXT.replace("dose,town", " dose , town").replace("-2.0", " -2.0 ").encode(),
    **{blank: CLEAN.to_csv(index=False, na_rep=blank).encode() for blank in ("NA", "n/a", "?")},
}


def assert_clean(table):
    assert list(table) == list(CLEAN) and table.town.tolist() == CLEAN.town.tolist()
    np.testing.assert_array_equal(table[["dose", "n"]].to_numpy(float), CLEAN[["dose", "n"]])


@pytest.mark.parametrize("how", SAVED)
def test_text_as_people_save_it(tmp_path, how):
    (tmp_path / "t.csv").write_bytes(SAVED[how])
    assert_clean(read_table(tmp_path / "t.csv"))


def test_xlsx_and_parquet(tmp_path):
    CLEAN.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    CLEAN.to_parquet(tmp_path / "t.parquet")
    assert_clean(read_table(tmp_path / "t.xlsx"))
    assert_clean(read_table(tmp_path / "t.parquet"))


def test_clear_columns_settle_a_doubtful_one(tmp_path):
    for text, expected in (('a,b\n"1,234",0.5\n', 1234), ("a;b\n1.234;0,5\n", 1234), ("a;b\n1,234;7\n", 1.234)):
        (tmp_path / "t.csv").write_text(text)
        assert read_table(tmp_path / "t.csv").a.iloc[0] == expected
    assert [read_number(cell) for cell in ("1,5", "1.234", "1,234.5", "1,234", "1.2.3")] == [
        1.5,
        1.234,
        1234.5,
        np.inf,
        np.inf,
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n", "no rows"),
        (b"a,b, A\n1,2,3\n", "duplicate columns"),
        (b"a,b,c\n1,2,3\n4,5,6\n7,8", "row 4 has 2 cells"),
        (b"a,b\n1,2\n1,5,3\n2,2\n", "row 3 has 3 cells"),
        (b'a,b\n"1,234",2\n', "decimals or thousands"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81", "not text"),
        (b"PK\x03\x04 cut off", "xlsx"),
        (b"PAR1 cut off", "Parquet"),
        (b",".join(b"c%d" % i for i in range(20_001)), "above the limit"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(rafa.InputError, match=f"t.csv.*{message}"):
        read_table(tmp_path / "t.csv")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as sparse:
        sparse.truncate(table_files.MOST_BYTES + 1)
    with pytest.raises(rafa.InputError, match="limit of 2 GiB"):
        read_table(tmp_path / "t.csv")


COLUMNS = ["age", "T3", "ecg_1", "ecg_2", "notes"]
ITEMS = [
    Item("age", 1.0, ("age",)),
    Item("T3", 9.31, ("T3",), ("age",), (("draw", 2.1),)),
    Item("ECG", 1200.5, ("ecg_1", "ecg_2"), ("age", "T3")),
]


@pytest.mark.parametrize(
    "text",
    [
        "feature,cost,fee_name,fee,requires,columns\nage,1\nT3,9.31,draw,2.10,age\nECG,1200.5,,,age & T3,ecg_*\n",
        "Feature , COST,Fee name,Fee,Requires,Columns\n"
        'ECG,"$1,200.50",,,AGE&t3,ecg_2 & ecg_1\n Age,$1.00,n/a,,,\nt3,$9.31,Draw,$2.10,age,\n',
        "Prices\ncolumns;cost;feature;fee;fee_name;requires\n"
        ";1 €;age;;;\n;9,31 €;T3;2,10 €;draw;age\necg*;1.200,50 €;ECG;;;age & T3\n",
    ],
)
def test_price_lists_as_people_write_them(tmp_path, caplog, text):
    (tmp_path / "costs.csv").write_text(text, encoding="utf-8")
    assert read_price_list(tmp_path / "costs.csv", COLUMNS) == ITEMS
    assert "does not mention them: notes" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("agee,1", "matches no feature column. Did you mean 'age'"),
        ("age,-1", "0 or more"),
        ("age,inf", "finite"),
        ("age,", "no cost"),
        ("age,cheap", "'cheap' in row 2"),
        ("age,$1\nT3,€2", "currencies"),
        ("age,1\nAge,2", "twice"),
        ("age,1,,,T3\nT3,1,,,age", "cycle"),
        ("age,1,,,T4", "not listed"),
        ("age,1,draw,2\nT3,1,draw,3", "two amounts"),
        ("age,1,,2", "no fee_name"),
        ("age,1,draw", "no amount"),
        ("age,1\nall,1,,,,*", "both 'age' and 'all'"),
    ],
)
def test_bad_price_lists_are_refused(tmp_path, rows, message):
    (tmp_path / "costs.csv").write_text(f"feature,cost,fee_name,fee,requires,columns\n{rows}\n", encoding="utf-8")
    with pytest.raises(rafa.InputError, match=message):
        read_price_list(tmp_path / "costs.csv", COLUMNS)
