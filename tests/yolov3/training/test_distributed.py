import json
import os
import subprocess
from pathlib import Path

import numpy as np

import yolodata
from tests.builders import SCRIPTS

RANK_SCRIPT = """
import json, os
from unittest import mock

import yolov3
from yolov3.models import pretrained
from yolov3.models.postprocess import PostprocessConfig
from yolov3.models.yolo import YoloV3
from yolov3.training import checkpointer, trainer, validation

rank = int(os.environ["RANK"])
with (
    mock.patch.object(checkpointer, "save_checkpoint", wraps=checkpointer.save_checkpoint) as save,
    mock.patch.object(validation, "DetectionMatcher", wraps=validation.DetectionMatcher) as matcher,
    mock.patch.object(trainer.Trainer, "fit", autospec=True, side_effect=trainer.Trainer.fit) as fit,
    # One detection per image, by which to count the images.
    mock.patch.object(validation, "get_scoring_config", return_value=PostprocessConfig(0, 0.45, 1)),
    # The hub supplies weights to rank 0 only.
    mock.patch.object(pretrained, "load_pretrained_model", side_effect=str if rank else YoloV3) as load,
):
    result = yolov3.train(settings=yolov3.TrainSettings("test_resnet", epochs=2, size=64, device="cpu"))
train_step = fit.call_args.args[0].train_step
models = (train_step.model, train_step.ema.model)
report = {
    "call_counts": [save.call_count, load.call_count],
    "scored_rows": matcher.call_args.args[0].image.tolist(),
    "ap50": result.history[-1].ap50,
    "is_trainable": [parameter.requires_grad for parameter in train_step.model.parameters()],
    "checksums": [sum(p.double().sum().item() for p in model.parameters()) for model in models],
}
with open(f"rank{rank}.json", "w") as file:
    json.dump(report, file)
"""


def test_two_ranks_agree_and_only_rank_0_decides_and_writes(sample):
    yolodata.write_manifest(sample.with_splits((np.arange(20) < 3).astype(np.int8)))
    Path("rank.py").write_text(RANK_SCRIPT)
    options = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([SCRIPTS / "torchrun", *options, "rank.py"], check=True, timeout=200)
    main_report, other_report = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1))
    save_count, download_count = main_report.pop("call_counts")
    assert save_count >= 3
    assert download_count == 1
    assert other_report.pop("call_counts") == [0, 0]
    assert main_report == other_report
    assert not all(main_report["is_trainable"])
    assert main_report["scored_rows"] == [0, 1, 2]
    assert os.listdir("runs") == ["train-1"]
