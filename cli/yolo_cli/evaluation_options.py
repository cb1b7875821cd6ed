"""Options that the `eval` and `audit` commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

PredictionsArgument = Annotated[
    Path,
    Argument(
        metavar="PREDICTIONS",
        help="COCO results, a directory of YOLO text, JSON lines, parquet, or the output of detect, eval or audit.",
    ),
]
NameTableOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="What the detector's ids mean: a class list, a data.yaml or a COCO annotation file."),
]
ImageIdsOption = Annotated[
    Literal["source", "name", "export"] | None, Option(help="What a COCO image_id means. [default: inferred]")
]
ListedOnlyOption = Annotated[bool, Option("--listed-only", help="Skip the images that the predictions do not name.")]
OutputDirectoryOption = Annotated[
    Path | None, Option(metavar="DIR", help="The output directory. [default: a new one in runs/]")
]
ConfOption = Annotated[
    float | None, Option(metavar="SCORE", help="A fixed score threshold. [default: that of the best F1 on val]")
]
PrecisionOption = Annotated[float | None, Option(metavar="P", help="Choose the threshold for this precision on val.")]
RecallOption = Annotated[float | None, Option(metavar="R", help="Choose the threshold for this recall on val.")]
CropsOption = Annotated[int, Option("--crops", min=0, metavar="N", help="The number of findings to save as images.")]
