import io
import json
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.builders import encode_image, make_image, run_cli
from yolodata.viewer import thumbnails
from yolodata.viewer.thumbnails import ThumbnailCache


def get_pixels_path(client, row):
    return f"/api/pixels/{row}?key={client.get('images')['items'][row]['key']}"


def test_listens_on_loopback_only(viewer):
    listeners = [item.laddr for item in psutil.Process().net_connections() if item.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listeners if address.port == viewer.port] == ["127.0.0.1"]


def test_data_and_writes_require_the_token(client, manifest):
    for path in ("/api/summary", "/api/images", "/api/checks", get_pixels_path(client, 0)):
        assert client.send(path, headers={}).status == 401
        assert client.send(path, headers={"X-Token": "incorrect"}).status == 401
    edit = json.dumps({"action": "drop-image", "id": manifest.ids[0], "revision": client.get("status")["revision"]})
    assert client.send(f"/api/edits?token={client.token}", edit, headers={}).status == 401
    assert client.send(f"{get_pixels_path(client, 0)}&token={client.token}", headers={}).status == 200


def test_page_is_public_and_restricted_to_its_origin(client):
    response = client.send("/", headers={})
    assert response.status == 200
    assert client.token.encode() not in response.body
    assert "default-src 'self'" in response.headers["content-security-policy"]


def test_host_header_must_name_loopback_on_any_port(client):
    for host, status in [
        ("localhost:9000", 200),
        ("[::1]:9000", 200),
        ("viewer.example", 400),
        ("localhost.example", 400),
    ]:
        assert client.send("/api/status", headers={"Host": host, "X-Token": client.token}).status == status, host


def test_pixels_are_served_by_row_only(client):
    first_key = client.get("images")["items"][0]["key"]
    for path in (f"/api/pixels/1?key={first_key}", "/api/pixels/5", "/api/pixels/data/alpha.jpg", "/../routes.py"):
        assert client.send(path).status == 404, path
    for query in ("region=0,0,401,10", "region=a", "side=0", "side=100000"):
        assert client.send(f"{get_pixels_path(client, 0)}&{query}").status == 400, query


def test_unreadable_image_gives_the_cause(client):
    Path("data/alpha.jpg").write_text("text")
    response = client.send(get_pixels_path(client, 0))
    assert response.status == 422
    assert b"is not an image" in response.body


def test_command_names_an_occupied_port_and_a_missing_input(viewer):
    assert "Choose another --port" in run_cli("yolodata", "view", "--port", viewer.port).err
    with mock.patch("signal.signal"):
        assert (
            "absent.json does not exist" in run_cli("yolodata", "view", "--predictions", "absent.json", "--port", 0).err
        )
        assert run_cli("yolodata", "view", "absent.parquet", "--port", 0).code == 1


@pytest.mark.parametrize("side", [20, 200])
def test_crop_is_in_the_exif_oriented_frame(side):
    oriented = make_image(0, (480, 640))
    (path := Path("a.jpg")).write_bytes(encode_image(oriented.rotate(90, expand=True), orientation=6, quality=95))
    crop = Image.open(io.BytesIO(ThumbnailCache().get_jpeg(path, oriented.size, (80, 320, 240, 480), side)))
    assert crop.size == (min(side, 160),) * 2
    expected = oriented.crop((80, 320, 240, 480)).resize(crop.size)
    assert np.abs(np.asarray(crop, float) - expected).mean() < 16


def test_thumbnail_is_decoded_once_at_reduced_size_and_again_after_a_change():
    (path := Path("a.jpg")).write_bytes(encode_image((4000, 3000)))
    cache, decoded_sizes = ThumbnailCache(), []

    def record_size(*arguments, load_image=thumbnails.load_image):
        image, full_size = load_image(*arguments)
        decoded_sizes.append(image.size)
        return image, full_size

    with mock.patch.object(thumbnails, "load_image", record_size):
        for _ in range(2):
            cache.get_jpeg(path, (4000, 3000), (0, 0, 4000, 3000), 320)
        assert decoded_sizes == [(500, 375)]
        path.write_bytes(encode_image((400, 300)))
        cache.get_jpeg(path, (4000, 3000), (0, 0, 4000, 3000), 320)
        assert len(decoded_sizes) == 2


def test_cache_stays_within_its_bound():
    (path := Path("a.jpg")).write_bytes(encode_image(make_image(0)))
    cache = ThumbnailCache(max_jpeg_bytes=20_000)
    total_bytes = sum(len(cache.get_jpeg(path, (320, 240), (0, 0, 320, 240), side)) for side in range(100, 321, 20))
    assert total_bytes > 40_000
    assert sum(map(len, cache.jpegs.values())) <= 20_000
