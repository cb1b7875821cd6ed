import pytest

import yolov3
from tests.builders import run_cli
from tests.yolov3.inference.helpers import list_validation_images


@pytest.fixture(scope="package")
def detector(trained_run):
    return yolov3.Detector(trained_run, device="cpu")


@pytest.fixture(scope="package")
def image_paths(trained_run):
    return list_validation_images(trained_run)


@pytest.fixture
def run_detect(trained_run):
    return lambda *arguments: run_cli("yolov3", "detect", "--weights", trained_run, "--device", "cpu", *arguments)
