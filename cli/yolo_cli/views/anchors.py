"""Terminal output of `yolodata anchors`."""

from yolo_cli.app import print_stdout
from yolo_cli.views.common import make_bar, make_table, print_renderables
from yolodata.analysis.anchor_fitting import TINY_SIDE, AnchorEvaluation
from yolodata.geometry.anchors import STRIDES, Anchors


def show_anchors(anchors: Anchors, evaluation: AnchorEvaluation, split: str) -> None:
    is_divisible = len(anchors) % len(STRIDES) == 0
    per_head = len(anchors) // len(STRIDES) if is_divisible else 0
    defaults = Anchors.default().sizes if len(anchors) == 9 else ()
    columns = ("anchor", "boxes", *(("YOLOv3's", "boxes") if defaults else ()))
    anchor_table = make_table(
        "head" * is_divisible, *columns, title=f"Anchors in pixels at {anchors.input_size}, width x height"
    )
    counts, default_counts = evaluation.fitted.boxes_per_anchor, evaluation.default.boxes_per_anchor
    for index, (width, height) in enumerate(anchors.sizes):
        head = ""
        if is_divisible and index % per_head == 0:
            cells = anchors.input_size // STRIDES[-1 - index // per_head]
            head = f"{cells}x{cells}: {counts[index : index + per_head].sum():,} boxes"
        default_cells = ("{:g} x {:g}".format(*defaults[index]), f"{default_counts[index]:,}") if defaults else ()
        anchor_table.add_row(head, f"{width:.1f} x {height:.1f}", f"{counts[index]:,}", *default_cells)

    metric_table = make_table("", "fitted", "YOLOv3's")
    for name, metric_pair in (
        (f"{split} boxes", (evaluation.fitted, evaluation.default)),
        ("held-out boxes", evaluation.held_out),
    ):
        if metric_pair:
            metric_table.add_row(f"mean IoU, {name}", *(f"{metrics.mean_iou:.4f}" for metrics in metric_pair))
            metric_table.add_row(
                f"above IoU 0.5, {name}", *(f"{metrics.recall_at_iou50:.1%}" for metrics in metric_pair)
            )
    print_renderables(anchor_table, "", metric_table, "")
    print_stdout(
        "Lowest mean IoU: "
        + ", ".join(f"{name} {iou:.2f} ({boxes:,} boxes)" for name, iou, boxes in evaluation.worst_classes)
    )
    if filler_count := int((counts == 0).sum()):
        print_stdout(
            f"The boxes have too few distinct sizes for {len(anchors)} anchors; {filler_count} cover other sizes."
        )
    print_stdout("")
    print_stdout("Darknet cfg:")
    print_stdout(anchors.format_darknet_line())
    if is_divisible:
        print(f"YOLOv5 yaml:\n{anchors.format_yolov5_yaml()}")
    print_stdout("")


def show_sweeps(by_k: list[dict[str, float]], by_size: list[dict[str, float]]) -> None:
    k_table = make_table("k", "Euclidean k-means", "mean IoU")
    k_table.add_column()
    for row in by_k:
        k_table.add_row(
            f"{row['k']}", f"{row['euclidean_mean_iou']:.4f}", f"{row['mean_iou']:.4f}", make_bar(row["mean_iou"], 30)
        )
    sizes = make_table("input size", "shortest 5% of sides", f"boxes under {TINY_SIDE} px")
    for row in by_size:
        sizes.add_row(f"{row['input_size']}", f"{row['shortest_5_percent']:.1f} px", f"{row['tiny_share']:.1%}")
    print_renderables(k_table, "", sizes, "")
