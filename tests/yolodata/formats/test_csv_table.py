import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builders import convert_files, encode_image, get_boxes_by_stem
from tests.yolodata.formats.samples import CSV_HEADER
from yolodata.formats.csv_table import CsvFormat
from yolodata.formats.protocol import ExportDataset, ExportImage, LabeledBox, ReadContext
from yolodata.formats.spreadsheet import escape_formula, unescape_formula

BOX = ("Käse, alt", 10.5, 20.125, 1050, 60)
SEMICOLON_HEADER = CSV_HEADER.replace(",", ";")
ROW = 'a.jpg,1200,80,"Käse, alt",10.5,20.125,1050,60\n'


def read_table(text):
    return list(CsvFormat().read(text.encode(), "l.csv", ReadContext()).annotations)


@pytest.mark.parametrize(
    "content",
    [
        SEMICOLON_HEADER + "a.jpg;1200;80;Käse, alt;10,5;20,125;1050;60\n",
        "sep=;\n" + SEMICOLON_HEADER + "a.jpg;1.200;80;Käse, alt;10,50;20,125;1.050,00;60\n",
        SEMICOLON_HEADER + "a.jpg;1\u00a0200;80;Käse, alt;10.5;20.125;1 050;60\n",
        CSV_HEADER + 'a.jpg,"1,200",80,"Käse, alt",10.5,20.125,"1,050",60\n',
        CSV_HEADER + 'a.jpg,1200,80,"Käse, alt","10,5","20,125",1050,60\n',
        f'\ufeff"Labels, May",,,\n,,,\n\n{CSV_HEADER},,,,,,,\n{ROW}\n{CSV_HEADER}',
        (CSV_HEADER + ROW).replace("\n", "\r"),
        f"{CSV_HEADER},px,px,,px,px,px,px\n{ROW.replace('10.5', '１０．５')}Total,1200,80,,10.5,20.125,1050,60\n",
        (CSV_HEADER.replace(",", "\t") + "a.jpg\t1200\t80\tKäse, alt\t10.5\t20.125\t1050\t60\r\n").encode("utf-16"),
        ', Label , X Max (px), Y Max (px), X Min, Y Min, File Name,\n0, "Käse, alt", 1050, 60, 10.5, 20.125, a.jpg,',
        'label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\n"Käse, alt",10.5,20.125,1039.5,39.875,a.jpg',
        'image,class,x_center,y_center,width,height\na,"Käse, alt",530.25,40.0625,1039.5,39.875',
    ],
    ids=range(12),
)
def test_spreadsheet_variants_give_the_same_box(content):
    manifest = convert_files({"l.csv": content, "a.jpg": encode_image((1200, 80))})
    assert manifest.classes == BOX[:1]
    assert manifest.boxes.xyxy.tolist() == [list(BOX[1:])]
    assert manifest.problems == ()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('a.jpg,100,80,cat,"1,024",20,50,60', "line 2: the comma in '1,024' may separate decimals or thousands"),
        ("a.jpg,100,80,cat,10,5,20,50,60", "line 2: it has more cells than the header"),
        ("a.jpg,100,80,cat,10,20", "line 2: a coordinate is missing"),
    ],
)
def test_ambiguous_row_is_dropped_with_its_line_number(row, cause):
    (annotation,) = read_table(CSV_HEADER + row)
    ((code, message, dropped_count),) = annotation.notes
    assert (annotation.objects, code, dropped_count) == ([], "not-a-number", 1)
    assert message.startswith(cause)


def test_open_images_group_is_crowd_and_an_empty_row_is_background():
    text = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,cat,0.1,0.5,0.25,0.75,1\nb,,,,,,\n"
    manifest = convert_files({"l.csv": text, "a.jpg": encode_image(), "b.jpg": encode_image()})
    assert get_boxes_by_stem(manifest) == {"a": [("cat", 10, 20, 50, 60)], "b": []}
    assert manifest.boxes.crowd.tolist() == [True]


@given(st.text("=+-@';\" a\t"))
def test_formula_escaping_is_invertible(text):
    assert unescape_formula(escape_formula(text)) == text


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@SUM(A1)", "'=a", "'a", "a;=1+1", 'a;"=1'])
def test_written_table_has_no_formula_and_reads_back(name):
    image = ExportImage(f"images/{name}.jpg", (100, 80), [LabeledBox(name, 1, 2, 3, 4)])
    ((_, content),) = CsvFormat().write(ExportDataset([image], [name]))
    for delimiter in ",;":
        cells = [cell for row in csv.reader(content.decode().splitlines(), delimiter=delimiter) for cell in row]
        assert [cell for cell in cells if re.match(r"[=+\-@]", cell)] == []
    (annotation,) = read_table(content.decode())
    assert (annotation.filename, annotation.objects[0][0]) == (f"{name}.jpg", name)
