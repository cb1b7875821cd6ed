import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants

from yolodata import Anchors, YoloError
from yolov3.checkpoint.darknet_weights import write_darknet
from yolov3.models import pretrained
from yolov3.models.spec import ModelSpec

SPEC = ModelSpec("test_resnet", ("cat", "dog"), Anchors.default())


class HubHandler(BaseHTTPRequestHandler):
    """Serves one weights file under every path."""

    def do_HEAD(self):
        time.sleep(self.server.delay)
        self.send_file_headers(self.server.head_status)

    def do_GET(self):
        self.send_file_headers(self.server.get_status)
        if self.server.get_status == 200:
            self.wfile.write(self.server.content[: self.server.sent_bytes])

    def send_file_headers(self, status):
        self.server.request_count += 1
        self.send_response(status)
        size = self.server.size if status == 200 else 0
        for name, value in {"ETag": "a" * 64, "X-Repo-Commit": "b" * 40, "Content-Length": size}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A model hub on the loopback interface, with an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.state_dict = timm.create_model(SPEC.model).state_dict()
        server.content = safetensors.torch.save(server.state_dict)
        server.size = server.sent_bytes = len(server.content)
        server.delay, server.head_status, server.get_status, server.request_count = 0, 200, 200, 0
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_ETAG_TIMEOUT": 30,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_weights_are_downloaded_once(hub):
    hub.delay = 0.2
    model = pretrained.load_pretrained_model(SPEC)
    assert torch.equal(next(model.backbone.parameters()), next(iter(hub.state_dict.values())))
    hub.request_count = 0
    assert pretrained.load_pretrained_model(SPEC).spec == model.spec
    assert hub.request_count == 0


def test_clients_timeout_setting_applies(hub, monkeypatch):
    hub.delay = 0.5
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
    assert "did not answer within HF_HUB_ETAG_TIMEOUT" in pretrained.load_pretrained_model(SPEC)


@pytest.mark.parametrize(("method", "status"), [("head", 403), ("head", 404), ("head", 503), ("get", 403)])
def test_refusal_gives_the_reason(hub, method, status):
    setattr(hub, f"{method}_status", status)
    assert f"answered {status}" in pretrained.load_pretrained_model(SPEC)


def test_unreachable_hub_gives_the_reason(hub):
    hub.shutdown()
    hub.server_close()
    assert "cannot be reached" in pretrained.load_pretrained_model(SPEC)


def test_offline_mode_makes_no_request(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in pretrained.load_pretrained_model(SPEC)
    assert hub.request_count == 0


def test_dropped_download_is_an_error(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    hub.sent_bytes = 0
    with pytest.raises(YoloError, match=r"download of timm/test_resnet.*failed.*--no-pretrained"):
        pretrained.load_pretrained_model(SPEC)


def test_damaged_file_is_an_error(hub):
    hub.content = bytes(hub.size)
    with pytest.raises(YoloError, match=r"is damaged.*--no-pretrained"):
        pretrained.load_pretrained_model(SPEC)


def test_timms_darknet_keeps_its_slope_and_normalization(monkeypatch):
    backbone, _ = pretrained.create_timm_backbone("darknet53.c2ns_in1k")
    monkeypatch.setattr(pretrained, "_fetch_weights", Path)
    monkeypatch.setattr(pretrained, "create_timm_backbone", lambda *_, **__: (backbone, None))
    for norm in backbone.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.data.uniform_(0.5, 1)
    model, features = pretrained.load_pretrained_model(ModelSpec("yolov3", SPEC.classes, SPEC.anchors)).eval(), []
    model.backbone.register_forward_hook(lambda _, __, outputs: features.extend(outputs))
    images, config = torch.rand(1, 3, 64, 64), timm.get_pretrained_cfg("darknet53.c2ns_in1k")
    with torch.no_grad():
        model(images)
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (config.mean, config.std))
        torch.testing.assert_close(features, backbone.eval()((images - mean) / std))
    with pytest.raises(YoloError, match="cannot express"):
        write_darknet(model, Path("a.weights"))
