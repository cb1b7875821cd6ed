"""ImageNet weights from the model hub."""

from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

import timm
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]
from safetensors import SafetensorError
from torch import nn

from yolodata.core.errors import UsageError, YoloError
from yolov3.models.backbones import create_timm_backbone
from yolov3.models.spec import ModelSpec
from yolov3.models.yolo import YoloV3

_TIMM_DARKNET = "darknet53.c2ns_in1k"
_TIMM_DARKNET_SLOPE = 0.01
_WEIGHTS_FILENAME = "model.safetensors"
_REFUSAL_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_SCRATCH_HINT = "To train from scratch, pass --no-pretrained (in Python, pretrained=False)."


def load_pretrained_model(spec: ModelSpec) -> YoloV3 | str:
    """Return a model for `spec` whose backbone has ImageNet weights, or the reason that there are none.

    There are none if the hub cannot be reached or refuses the model. A download that begins and fails raises
    `YoloError`. The hub client's settings apply, such as HF_ENDPOINT, HF_HUB_OFFLINE and HF_HUB_ETAG_TIMEOUT.
    """
    if spec.model == "tiny":
        return "timm has none for yolov3-tiny"
    name = _TIMM_DARKNET if spec.model == "yolov3" else spec.model
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UsageError(f"timm has no weights called '{name}'. Omit the part after the dot.") from error
    if config is None or not config.hf_hub_id:
        return f"timm lists none for '{name}'"
    weights_path = _fetch_weights(config.hf_hub_id)
    if isinstance(weights_path, str):
        return weights_path
    try:
        backbone, _ = create_timm_backbone(name, weights_path=weights_path)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise YoloError(
            f"{weights_path.resolve()} is damaged ({_describe_error(error)}). Delete it to download it again. "
            f"{_SCRATCH_HINT}"
        ) from error
    return _build_with_backbone(replace(spec, mean=tuple(config.mean), std=tuple(config.std)), backbone)


def _build_with_backbone(spec: ModelSpec, backbone: nn.Module) -> YoloV3:
    """Return a model with the weights of the timm `backbone`. timm's Darknet-53 has another leaky ReLU slope."""
    model = YoloV3(replace(spec, backbone_slope=_TIMM_DARKNET_SLOPE) if spec.model == "yolov3" else spec)
    model.backbone.load_state_dict(dict(zip(model.backbone.state_dict(), backbone.state_dict().values(), strict=True)))
    return model


def _fetch_weights(repository: str) -> Path | str:
    """Return the cached or downloaded weights file of `repository`, or the reason that the hub does not supply it."""
    if isinstance(cached_path := try_to_load_from_cache(repository, _WEIGHTS_FILENAME), str):
        return Path(cached_path)
    if constants.is_offline_mode():
        return f"HF_HUB_OFFLINE is set, and {repository} is not in the cache"
    try:
        # One request without retries: `hf_hub_download` retries for minutes on a machine with no network.
        get_hf_file_metadata(hf_hub_url(repository, _WEIGHTS_FILENAME), timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except (OSError, httpx.HTTPError) as error:
        return _describe_unavailable(repository, error)
    try:
        return Path(hf_hub_download(repository, _WEIGHTS_FILENAME))
    except (OSError, RuntimeError, httpx.HTTPError) as error:
        if isinstance(error, HfHubHTTPError) and error.response.status_code in _REFUSAL_STATUSES:
            return _describe_unavailable(repository, error)
        raise YoloError(
            f"The download of {repository} failed ({_describe_error(error)}). Try again. {_SCRATCH_HINT}"
        ) from error


def _describe_unavailable(repository: str, error: Exception) -> str:
    if isinstance(error, HfHubHTTPError):
        return f"the model hub answered {error.response.status_code} for {repository}"
    if isinstance(error, httpx.TimeoutException):
        return f"the model hub did not answer within HF_HUB_ETAG_TIMEOUT, {constants.HF_HUB_ETAG_TIMEOUT} s"
    return f"the model hub cannot be reached: {_describe_error(error)}"


def _describe_error(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
