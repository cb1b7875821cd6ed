"""Worker processes, local or on a cluster, give the manifest that one process gives."""

import subprocess
import sys
from pathlib import Path

import pytest

import yolodata
from tests.builders import encode_image, make_voc_xml, write_files


def convert_in_one_process(directory):
    """Write a dataset to `directory`, and return the bytes of its manifest."""
    image = encode_image()
    files = {f"{n}.xml": make_voc_xml((f"class {n % 7}", n % 40, 5, 60 + n % 50, 70)) for n in range(900)}
    write_files(files | {f"{n}.jpg": image for n in range(900)}, directory)
    yolodata.convert(directory, "serial.parquet", yolodata.ConvertOptions(workers=1))
    return Path("serial.parquet").read_bytes()


def test_spawned_workers_under_a_non_latin_path():
    expected = convert_in_one_process("мои 照片")
    Path("job.py").write_text(
        "import multiprocessing, yolodata\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.set_start_method('spawn')\n"
        "    result = yolodata.convert('мои 照片', options=yolodata.ConvertOptions(workers=2))\n"
        "    assert len(yolodata.check_manifest(result.manifest).duplicates[0]) == 900\n",
        "utf-8",
    )
    subprocess.run([sys.executable, "job.py"], check=True)
    assert Path("manifest.parquet").read_bytes() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_script_needs_no_main_guard_on_linux():
    expected = convert_in_one_process("voc")
    Path("job.py").write_text("import yolodata\nyolodata.convert('voc', options=yolodata.ConvertOptions(workers=2))")
    subprocess.run([sys.executable, "job.py"], check=True)
    assert Path("manifest.parquet").read_bytes() == expected


EXIT_ONCE_PRELOAD = """
import os
from yolodata.ingest import worker
def read_header_or_exit(path, read_header=worker.read_header):
    if path.endswith("555.jpg") and not os.path.exists({0!r}):
        open({0!r}, "w").close()
        os._exit(1)
    return read_header(path)
worker.read_header = read_header_or_exit
"""


def test_cluster_with_a_worker_that_dies_midway():
    distributed = pytest.importorskip("distributed")
    expected, marker = convert_in_one_process("data"), Path("died").resolve()
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        preload=[EXIT_ONCE_PRELOAD.format(str(marker))],
    ) as cluster:
        yolodata.convert("data", options=yolodata.ConvertOptions(scheduler=cluster.scheduler_address))
    assert marker.exists()
    assert Path("manifest.parquet").read_bytes() == expected
