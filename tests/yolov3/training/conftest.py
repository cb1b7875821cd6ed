from unittest import mock

import pytest


@pytest.fixture(autouse=True)
def _skip_curves():
    """Plotting takes longer than most of these runs. The `trained_run` fixture is created before this one."""
    with mock.patch("yolov3.training.plots.plot_curves"):
        yield
