"""Every kind of file gives the same cases, or an error that names the line."""

import bz2
import csv
import gzip
import io
import lzma
import random
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from pacbayes_sklearn._cli import formats
from pacbayes_sklearn._cli.main import main
from pacbayes_sklearn._cli.table import Table

CASES = pd.DataFrame({"label": ["a", "b"] * 5, "prediction": ["a", "b"] * 4 + ["a", "a"]})
TEXT = CASES.to_csv(index=False)
ROWS = [list(CASES), *CASES.to_numpy().tolist()]
ONE_IN_TEN = "10.00% on 10 rows"


def zipped(**files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


KINDS = {
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "zstd": pa.compress(TEXT.encode(), "zstd", asbytes=True),
    "zip": zipped(cases=TEXT),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16 without a mark": TEXT.encode("utf-16-le"),
    "JSON Lines": CASES.assign(more=[[1], "x"] * 5).to_json(orient="records", lines=True) + "\n",
    "Parquet": CASES.assign(more=[[1]] * 10, raw=b"\xff").to_parquet(row_group_size=3),
    "workbook": workbook(notes=[["Hello"]], cases=[["A; title"], [], *([None, *r] for r in ROWS)]),
    "rows end in a separator": TEXT.replace("\n", ",\n").replace(",\n", "\n", 1),
    "the header ends in one": TEXT.replace("\n", ",\n", 1),
    "a letter": CASES.assign(note="Dear Sir,\n1, 2, 3\nb, as I said, is fine").to_csv(index=False),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_file(kind, cli):
    status, output = cli("certify", KINDS[kind])
    assert status == 0 and ONE_IN_TEN in output
    assert "Read 10 rows, with --label 'label', --prediction 'prediction'." in output


@pytest.mark.parametrize("kind", ["gzip", "Parquet", "UTF-16"])
def test_standard_input(kind, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(KINDS[kind])))
    assert main(["certify", "-"]) == 0
    assert ONE_IN_TEN in " ".join(capsys.readouterr().out.split())


def test_a_folder_of_parquet_files(cli, tmp_path):
    CASES.to_parquet(tmp_path / "in", partition_cols=["label"])
    (tmp_path / "in" / "_SUCCESS").touch()
    assert ONE_IN_TEN in cli("certify", None)[1]
    (tmp_path / "in" / "label=c").mkdir()
    pd.DataFrame({"prediction": ["a", None]}).to_parquet(tmp_path / "in/label=c/0.parquet")
    assert "first in row 2 of label=c/0.parquet" in cli("certify", None)[1]
    (tmp_path / "in" / "more.csv").write_text(TEXT)
    assert "more.csv is not Parquet" in cli("certify", None)[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("label,prediction,old\n" + "a,a,b\n" * 3 + "a,b\n", "Line 5 has too few"),
        ("label,prediction,old\na,b\n" + "a,a,b\n" * 3, "Line 2 has too few"),
        ("label,prediction\n1,a,a\n2,b,b\n", "Line 2 has too few or too many"),
        ('label,prediction,note\na,a,\nb,b,"open\nc,d,\n', "Line 3 is not valid CSV"),
        ('label,prediction,note\na,a,"one\ntwo"\n\nb,,\n', "first in line 5"),
        ("id,label,prediction\n1,1,1\n2,1,0\nTotal,2,1\n", "line 4, which looks like a total"),
        ("id,label,prediction\n1,a,a\n2,,\n", "first in line 3"),
        ('{"label": 1, "prediction": 1}\n\n{"label": 0}\n', "first in line 3"),
        ('{"label": 1, "prediction": 1}\n{"label": 0,\n', "Line 2 is not one JSON object"),
        (CASES.to_json(orient="records"), "JSON Lines has a whole object on each line"),
        (CASES.assign(prediction=[[1]] * 10).to_parquet(), "'prediction' holds lists"),
        (workbook(may=ROWS, june=ROWS), "['may', 'june'] all have these columns"),
        (workbook(cases=[*ROWS, ["#REF!", "#REF!"]]), "'#REF!' in row 12"),
        (zipped(may=TEXT, june=TEXT), "holds 2 files"),
        (KINDS["gzip"][:-12], "damaged"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "bytes",
)
def test_no_case_is_dropped_or_shifted(content, cause, cli):
    status, output = cli("certify", content)
    assert status == 1 and cause in output


AMOUNTS = [["actual", "predicted"], [1.125, 1.375], [250, 260]]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("actual;predicted\n250;260\n1.200;1.900\n", "", "'1.200' in line 3, whose point"),
        ("actual,predicted\n250,260\n1.200,1.900\n", "", "'1.200' in line 3, whose point"),
        ("actual;predicted\n1.200;1.900\n", "", "'1.200' in line 2, whose point"),
        ("actual;predicted\n1.200;1,5\n", "--decimal ,", "'1.200' in line 2, which is not"),
        ('actual,predicted\n"1,200",3\n', "", "'1,200' in line 2, which is not"),
        ("actual;predicted\n250;260\n1.200;1.900\n", "--decimal .", "5.35 on 2 rows"),
        ("actual;predicted\n+2.5;25e-1\n1.200;1.900\n0;.7\n3;3\n", "", "0.35 on 4 rows"),
        ("actual,predicted\n1.200,1.900\n2.000,2.000\n", "", "0.35 on 2 rows"),
        (workbook(cases=AMOUNTS), "", "5.125 on 2 rows"),
        (workbook(cases=AMOUNTS), "--decimal ,", "5.125 on 2 rows"),
        (pd.DataFrame(AMOUNTS[1:], columns=AMOUNTS[0]).to_parquet(), "", "5.125 on 2 rows"),
        ('{"y": 1.125, "pred": 1.375}\n{"y": 250, "pred": 260}', "", "5.125 on 2 rows"),
    ],
    ids=lambda value: value[:35] if isinstance(value, str) else "bytes",
)
def test_numerals(content, options, expected, cli):
    output = cli("certify", content, f"--metric absolute_error --y-range -5 5000 {options}")[1]
    assert expected in output


@pytest.mark.parametrize("seed", range(12))
def test_what_csv_writer_wrote_is_read_back_with_its_lines(seed, monkeypatch):
    """Small blocks often end inside a quoted cell."""
    monkeypatch.setattr(formats, "BATCH_SIZE", 300)
    draw, text, labels, lines = random.Random(seed), io.StringIO(), [], []
    writer = csv.writer(text, delimiter=",;\t|"[seed % 4], quoting=seed % 2, lineterminator="\n")
    writer.writerow(["before", "label", "prediction", "after"])
    for _ in range(400):
        if draw.random() < 0.1:
            writer.writerow(draw.choice([[], [""] * 4]))
        before, after = ("".join(draw.choices('z1 ",;\t|\né', k=draw.randrange(9))) for _ in "ab")
        labels.append(draw.choice(["a", 'b"', "c,;|d"]))
        lines.append(f"line {text.getvalue().count(chr(10)) + 1}")
        writer.writerow([before, labels[-1], "a", after])
    wanted = {"label": None, "prediction": None}
    table = Table(formats.csv_batches(io.StringIO(text.getvalue()), wanted, "."), wanted)
    values, codes = table.codes("label", None)
    assert np.array(values)[codes].tolist() == labels
    assert [table.place(row) for row in range(table.n_rows)] == lines


def test_a_workbook_names_its_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "pacbayes_sklearn[xlsx]" in cli("certify", KINDS["workbook"])[1]


def test_an_older_output_is_pointed_out(cli, tmp_path):
    assert "older" not in cli("certify", "", "-o out.json")[1]
    cli("certify", TEXT, "-o out.json")
    before = (tmp_path / "out.json").read_text()
    assert "An older out.json is still there" in cli("certify", "", "-o out.json")[1]
    assert (tmp_path / "out.json").read_text() == before


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (MemoryError, 1)])
def test_no_traceback(error, status, cli, monkeypatch):
    def stop(*arguments):
        raise error

    monkeypatch.setattr(formats, "_split", stop)
    assert cli("certify", TEXT)[0] == status


def test_control_characters_do_not_reach_the_terminal(cli, tmp_path):
    (tmp_path / "needs.toml").write_text('purpose = "\\u001b[2JPASS"\n[at_most]\nerror = 0.01')
    checked = cli("check needs.toml", TEXT, "-o out.json")[1]
    for output in checked, cli("verify", (tmp_path / "out.json").read_bytes())[1]:
        assert "[2JPASS" in output and "\x1b" not in output


@pytest.mark.parametrize("outcome", ["(1, 0)", "(1.0, False)", "('1', '0')"])
def test_an_outcome_that_is_priced_twice(outcome, cli, tmp_path):
    (tmp_path / "needs.toml").write_text(f'[at_most]\n"cost({{(1, 0): 500, {outcome}: 1}})" = 9')
    status, output = cli("check needs.toml", "y,pred\n1,0\n0,0\n")
    assert status == 1 and ("twice" in output or "two ways" in output)


def test_a_stray_quotation_mark_does_not_swallow_rows_of_unknown_answers(cli):
    rows = ["fine\tyes\tyes", "fine\tno\tno"] * 50
    rows[40:60] = ['"a\tyes\tTIMEOUT', *["fine\tyes\tTIMEOUT"] * 18, '12"\tyes\tTIMEOUT']
    status, output = cli("certify", "\n".join(["note\tlabel\tprediction", *rows]))
    assert status == 1 and "quotation mark" in output


def test_a_folders_leftovers_are_skipped_and_its_links_refused(cli, tmp_path):
    cases = pd.DataFrame({"label": [0, 1] * 50, "prediction": [0, 1] * 50})
    for folder in "in/d=1", "in/_temporary/0/d=1", "elsewhere":
        (tmp_path / folder).mkdir(parents=True)
        cases.to_parquet(tmp_path / folder / "part.parquet")
    assert "Read 100 rows" in cli("certify", None)[1]
    (tmp_path / "in/d=2").symlink_to(tmp_path / "elsewhere")
    assert "is a link" in cli("certify", None)[1]


def test_copies_are_noticed_by_a_uuid_and_behind_a_small_first_part(cli, tmp_path):
    source = random.Random(0)
    ids = pa.array([source.randbytes(16) for _ in range(200)] * 5, pa.binary(16))
    labels = source.choices("ab", k=200) * 5
    cases = pa.table({"case_id": ids, "label": labels, "prediction": labels})
    (tmp_path / "needs.toml").write_text("[at_most]\nerror = 0.1")
    (tmp_path / "in").mkdir()
    for name, part in ("a", cases[:3]), ("b", cases[3:]):
        parquet.write_table(part, tmp_path / "in" / name)
    assert cli("check needs.toml", None)[0] == 4
    assert cli("check needs.toml", None, "--groups case_id")[0] == 0


def test_a_category_without_rows_is_a_declared_subgroup(cli, tmp_path):
    (tmp_path / "needs.toml").write_text('[at_most]\n"worst(error)" = 0.9')
    for sites, status in ("xy", 0), ("xyz", 4):
        cases = CASES.assign(site=pd.Categorical([*"xxxxxyyyyy"], [*sites]))
        assert cli("check needs.toml", cases.to_parquet(), "--by site")[0] == status


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("failed\n0\n1\n" + "\n" * 5, "--loss failed", "Line 4 is empty"),
        (workbook(runs=[[None, "failed"], [None, 0], [], [None, 1]]), "--loss failed", "is empty"),
        ("label,prediction\n1,1\n0,0\nTotal,1\n", "", "looks like a total"),
        ('y,pred\n"1.200","1.900"\n', "--metric absolute_error --y-range 0 9", "thousands"),
        ("tests_passed\n0\n1\n", "--loss tests_passed", "seems to mark passes"),
        ("pass_fail\n0\n1\n", "--loss pass_fail", "seems to mark passes"),
    ],
    ids=["last cases", "second column", "total", "quoted numbers", "passes", "pass or fail"],
)
def test_a_doubtful_file_is_not_guessed_at(content, options, cause, cli):
    status, output = cli("certify", content, options)
    assert status == 1 and cause in output
