import pytest

from tests.builders import encode_image, run_cli
from tests.scenes import convert_images, make_scene


def test_check_runs_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    scene = make_scene(0)
    convert_images({"a": scene, "b": encode_image(scene, quality=50), "c": scene.rotate(20), "d": make_scene(1)})
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster:
        result = run_cli("yolodata", "check", "--json", "--scheduler", cluster.scheduler_address)
        task_count = cluster.scheduler.n_tasks
    assert result.json["duplicates"] == [["data/a.jpg", "data/b.jpg"]]
    assert result.json["overlaps"] == [["data/a.jpg", "data/b.jpg", "data/c.jpg"]]
    assert task_count >= 4  # Hashing, decoding, overlaps and duplicates.
