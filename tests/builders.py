"""Small inputs for the tests."""

import contextlib
import io
import json
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
from PIL import Image

import yolodata
from yolodata.structures.boxes import Boxes

CAT = ("cat", 10, 20, 50, 60)
REPOSITORY = Path(__file__).parent.parent
SCRIPTS = Path(sys.executable).parent


def encode_image(image=(100, 80), kind="JPEG", orientation=None, **options):
    image = Image.new("RGB", image) if isinstance(image, tuple) else image
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def make_image(seed, size=(320, 240)):
    cells = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def make_voc_xml(*objects, size=(100, 80), filename="", source="Unknown"):
    """Each object is a name, four coordinates and any more XML."""
    text = f"<annotation>\n<filename>{filename}</filename>\n<source><database>{source}</database></source>\n"
    text += "<size><width>{}</width><height>{}</height></size>\n".format(*size) if size else ""
    for name, x1, y1, x2, y2, *more in objects:
        corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        text += f"<object><name>{name}</name>{''.join(more)}<bndbox>{corners}</bndbox></object>\n"
    return text + "</annotation>\n"


def make_voc_files(*stems, labels="", images=""):
    return {f"{labels}{s}.xml": make_voc_xml(CAT) for s in stems} | {f"{images}{s}.jpg": encode_image() for s in stems}


def write_files(files, directory="data"):
    for name, content in files.items():
        (path := Path(directory, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(directory)


def convert_files(files, **options):
    result = yolodata.convert(write_files(files), options=yolodata.ConvertOptions(**options))
    assert result.boxes_read == result.boxes_kept + result.boxes_dropped
    return result.manifest


def get_boxes_by_stem(manifest):
    boxes_by_stem = {Path(manifest.get_name(row)).stem: [] for row in range(len(manifest))}
    boxes = manifest.boxes
    for row, label, xyxy in zip(boxes.image, boxes.label, boxes.xyxy.astype(float).round(2).tolist(), strict=True):
        boxes_by_stem[Path(manifest.get_name(row)).stem].append((manifest.classes[label], *xyxy))
    return boxes_by_stem


def get_problem_codes(manifest_or_result):
    return sorted({problem.code for problem in manifest_or_result.problems})


def make_boxes(xyxy, label=0, image=0, difficult=False):
    xyxy = np.array(xyxy, np.float32).reshape(-1, 4)
    image, label, difficult = (np.broadcast_to(column, len(xyxy)) for column in (image, label, difficult))
    return Boxes(
        image.astype(np.int32), xyxy, label.astype(np.int32), difficult.astype(bool), np.zeros(len(xyxy), bool)
    )


def make_random_boxes(rng, count, side=416):
    size = np.exp(rng.uniform(np.log(2), np.log(side * 0.9), (count, 2)))
    corner = rng.random((count, 2)) * (side - size)
    return np.concatenate([corner, corner + size], axis=1, dtype=np.float32)


def make_labels_only_manifest(boxes, classes=("a",), split=None, side=416):
    """A manifest with no image files."""
    count = int(boxes.image.max(initial=0)) + 1
    sides = pa.array([side] * count, pa.int32())
    columns = {"id": list(map(str, range(count))), "path": pa.nulls(count, pa.string()), "width": sides}
    images = pa.table(columns | {"height": sides, "split": pa.array([split] * count, pa.string())})
    return yolodata.Manifest(images, boxes, tuple(classes), Path.cwd())


class CliResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_cli(program, *arguments):
    """Run a command in this process, as its script would. A traceback fails the test."""
    from yolo_cli import yolodata_app, yolov3_app

    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", [program, *map(str, arguments)]),
        mock.patch.multiple("yolo_cli.app", gc=mock.DEFAULT, atexit=mock.DEFAULT),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            {"yolodata": yolodata_app, "yolov3": yolov3_app}[program].main()
        except SystemExit as stop:
            code = stop.code
    return CliResult(code, out.getvalue(), err.getvalue())
