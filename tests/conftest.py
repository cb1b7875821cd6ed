import os
import shutil
from pathlib import Path

# Before torch loads: two test processes share two cores, and no test may reach a model hub.
os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "COLUMNS": "80"}

import pytest
from hypothesis import settings

import yolodata

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def datasets():
    if not Path(directory := os.environ.get("YOLODATA_DATASETS") or "unset").is_dir():
        pytest.skip("YOLODATA_DATASETS names no directory")
    return Path(directory)


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    yolodata.make_sample(directory := tmp_path_factory.mktemp("sample") / "voc", 20)
    return directory


@pytest.fixture
def sample(sample_directory):
    """The sample, converted to manifest.parquet in the test's directory."""
    return yolodata.convert(sample_directory).manifest


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """The run directory of a small model that overfits eight images."""
    import yolov3

    directory = tmp_path_factory.mktemp("trained")
    yolodata.make_sample(directory / "val", 8)
    shutil.rmtree(directory / "val/ImageSets")
    for copy_index in range(5):
        shutil.copytree(directory / "val", directory / f"train/{copy_index}")
    yolodata.convert(directory, manifest_path := directory / "manifest.parquet")
    recipe = yolov3.Recipe(
        learning_rate=0.01, box_weight=2, optimizer="adamw", lite_heads="narrow"
    )  # The fastest to train.
    settings = yolov3.TrainSettings(
        "test_resnet", pretrained=False, epochs=20, batch=4, size=128, augment=False, device="cpu", recipe=recipe
    )
    return yolov3.train(manifest_path, settings, directory / "run").run.folder
