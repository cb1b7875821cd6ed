import hashlib
from pathlib import Path

import cv2
import pytest
from PIL import Image

from tests.builders import encode_image, make_image
from yolodata.export.image_copies import copy_oriented_image
from yolodata.io.image_header import read_header
from yolodata.io.image_origin import read_origin


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "JPEG"), ("a.png", "PNG")])
def test_reencoded_copy_names_its_original_until_it_is_edited(name, kind):
    Path(name).write_bytes(data := encode_image(make_image(0), kind, orientation=6))
    copy_path = copy_oriented_image(name, "copy")
    assert read_origin(name) is None
    assert read_origin(copy_path) == (read_header(name).checksum, hashlib.sha256(data).digest())
    assert cv2.imread(copy_path).shape == (320, 240, 3)
    Image.open(copy_path).crop((0, 0, 99, 99)).save(copy_path)
    assert read_origin(copy_path) is None
