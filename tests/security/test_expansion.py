import gzip
import zipfile

import openpyxl
import pytest

from clinigate.cohorts.formats import expansion
from clinigate.cohorts.formats.opening import open_source
from clinigate.contracts.errors import BadInput


def workbook(path, **cells):
    book = openpyxl.Workbook()
    for row in (["age", "sex"], [71, "F"], [65, "M"]):
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
        book.active[place].number_format = "0.0"
    book.save(path)
    return path


def rows(path):
    return sum(len(block.lines) for block in open_source(path, ["age"], None).blocks())


def test_a_stray_cell_far_from_the_table_is_named_and_a_mere_format_is_no_fault(tmp_path, cli):
    far = workbook(tmp_path / "far.xlsx", XFD1048576=1)
    assert "row 1,048,576 and column 16,384" in cli("plan", "init", far, status=2).stderr
    assert rows(workbook(tmp_path / "formatted.xlsx", XFD1048576=None)) == 2


def test_a_workbook_is_refused_for_what_it_unpacks_to_whatever_it_declares(tmp_path, monkeypatch):
    monkeypatch.setattr(expansion, "LARGEST_UNPACKED_WORKBOOK", 1_000_000)
    path = workbook(tmp_path / "large.xlsx")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", b" " * 2_000_000)
    with pytest.raises(BadInput, match="unpacks to over"):
        rows(path)
    path.write_bytes(path.read_bytes().replace((2_000_000).to_bytes(4, "little"), (9).to_bytes(4, "little")))
    with pytest.raises(BadInput, match="cannot be opened"):
        rows(path)


def test_gzip_is_refused_only_past_both_the_size_and_the_ratio(tmp_path, monkeypatch):
    same, varied = tmp_path / "same.csv.gz", tmp_path / "varied.csv.gz"
    same.write_bytes(gzip.compress(b"age,sex\n" + b"71,F\n" * 400_000))
    varied.write_bytes(gzip.compress(b"age,id\n" + b"".join(b"71,%d\n" % n for n in range(200_000)), 1))
    assert rows(same) == 400_000
    monkeypatch.setattr(expansion, "ANY_RATIO_UP_TO", 1_000_000)
    assert rows(varied) == 200_000
    with pytest.raises(BadInput, match="over 200 times its size"):
        rows(same)
