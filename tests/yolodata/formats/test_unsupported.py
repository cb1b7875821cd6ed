"""A format that is not read, or an archive, is named with one of its files."""

import pytest

from tests.builders import run_cli, write_files
from tests.yolodata.ingest.helpers import JPEG

EXAMPLES = {
    "zip archive": ("labels.zip", b"PK\3\4"),
    "gz archive": ("labels.tar.gz", b"\x1f\x8b"),
    "TFRecord": ("train.tfrecord", b"\0\1"),
    "dlib": ("faces.xml", "<dataset><images><image file='a.jpg'><box top='1'/></image></images></dataset>"),
    "LabelMe XML": ("a.xml", "<annotation><object><name>cat</name><polygon><pt/></polygon></object></annotation>"),
    "Supervisely": ("a.jpg.json", '{"size": {}, "objects": [{"classTitle": "cat"}]}'),
    "DOTA": ("a.txt", "gsd:0.1\n10.0 20.0 50.0 20.0 50.0 60.0 10.0 60.0 small-vehicle 0\n"),
    "MOT": ("gt.txt", "1,1,912,484,97,109,0,7,1\n2,1,912,484,97,109,0,7,1\n"),
    "COCO results": ("results.json", '[{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}]'),
}


@pytest.mark.parametrize("title", EXAMPLES)
def test_error_names_the_format_and_a_file(title):
    filename, content = EXAMPLES[title]
    directory = write_files({filename: content, "a.jpg": JPEG})
    for source in (directory, directory / filename):
        result = run_cli("yolodata", "convert", source)
        assert result.code == 1
        assert title in result.err
        assert filename in result.err
