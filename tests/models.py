import torch

from yolov3.models.yolo import YoloV3


@torch.no_grad()
def make_random_model(spec):
    """Random weights under which every layer matters: a fresh network's residual blocks do nothing."""
    torch.manual_seed(0)
    network = YoloV3(spec)
    for name, norm in network.named_modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = None
            norm.weight.uniform_(0.5, 1).mul_(0.2 if "backbone" in name and "widen" in name else 1)
            norm.bias.uniform_(0, 0.5)
    network(torch.rand(2, 3, 160, 160))  # Sets the running statistics.
    return network.eval()
