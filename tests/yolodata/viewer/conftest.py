import pytest

from tests.viewer_helpers import Client, write_audit, write_dataset
from yolodata.viewer.server import start_viewer


@pytest.fixture
def manifest():
    return write_dataset()


@pytest.fixture
def viewer(manifest):
    with start_viewer("manifest.parquet", write_audit(manifest), port=0) as viewer:
        yield viewer


@pytest.fixture
def client(viewer):
    return Client(viewer.port, viewer.token)
