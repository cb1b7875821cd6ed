"""Appends per-class NMS with an output of fixed shape to an ONNX graph."""

import onnx

from yolov3.models.box_voting import MIN_VOTER_SCORE_RATIO
from yolov3.models.postprocess import PostprocessConfig
from yolov3.models.spec import ModelSpec

OPSET_VERSION = 18

# NonMaxSuppression returns a variable number of indices. Scattering their scores into zeros and taking the top k
# gives every image the same number of rows.
_NMS_GRAPH = """
nms (float[b, n, 4] boxes, float[b, n, c] scores) => (float[b, k, 6] detections)
<int64[1] max_count = {{{max_detections}}}, float[1] iou = {{{nms_iou:.9f}}},
 float[1] threshold = {{{score_threshold:.9f}}}, int64[1] last_axis = {{2}}, int64[2] flat_shape = {{0, -1}},
 float zero = {{0}}>
{{
    class_scores = Transpose<perm = [0, 2, 1]>(scores)
    kept_indices = NonMaxSuppression(boxes, class_scores, max_count, iou, threshold)
    kept_scores = GatherND(class_scores, kept_indices)
    score_shape = Shape(class_scores)
    zeros = ConstantOfShape(score_shape)
    sparse_scores = ScatterND(zeros, kept_indices, kept_scores)
    flat_scores = Reshape(sparse_scores, flat_shape)
    flat_count = Shape<start = 1>(flat_scores)
    row_count = Min(flat_count, max_count)
    top_scores, top_indices = TopK(flat_scores, row_count)
    score_column = Unsqueeze(top_scores, last_axis)
    index_column = Unsqueeze(top_indices, last_axis)
    anchor_count = Shape<start = 2>(class_scores)
    anchor_column = Mod(index_column, anchor_count)
    label_indices = Div(index_column, anchor_count)
    label_column = Cast<to = 1>(label_indices)
    kept_boxes = GatherND<batch_dims = 1>(boxes, anchor_column)
    {box_nodes}
    rows = Concat<axis = 2>(box_columns, score_column, label_column)
    is_used = Greater(score_column, zero)
    detections = Where(is_used, rows, zero)
}}
"""
# `apply_box_voting`, with the `max_count` best predictions as candidates. Pairs are (batch, detections, voters).
_VOTING_NODES = f"""
    all_scores = Reshape(class_scores, flat_shape)
    voter_scores, voter_indices = TopK(all_scores, row_count)
    voter_index_column = Unsqueeze(voter_indices, last_axis)
    voter_anchors = Mod(voter_index_column, anchor_count)
    voter_boxes = GatherND<batch_dims = 1>(boxes, voter_anchors)
    voter_columns = Transpose<perm = [0, 2, 1]>(voter_boxes)
    x1, y1, x2, y2 = Split<axis = 2, num_outputs = 4>(kept_boxes)
    voter_x1, voter_y1, voter_x2, voter_y2 = Split<axis = 1, num_outputs = 4>(voter_columns)
    left = Max(x1, voter_x1)
    top = Max(y1, voter_y1)
    right = Min(x2, voter_x2)
    bottom = Min(y2, voter_y2)
    overlap_width = Sub(right, left)
    overlap_height = Sub(bottom, top)
    clipped_width = Relu(overlap_width)
    intersection = Mul(clipped_width, overlap_height)
    width = Sub(x2, x1)
    height = Sub(y2, y1)
    area = Mul(width, height)
    voter_width = Sub(voter_x2, voter_x1)
    voter_height = Sub(voter_y2, voter_y1)
    voter_area = Mul(voter_width, voter_height)
    area_sum = Add(area, voter_area)
    union = Sub(area_sum, intersection)
    min_intersection = Mul(union, iou)
    has_overlap = Greater(intersection, min_intersection)
    voter_label_column = Div(voter_index_column, anchor_count)
    voter_labels = Transpose<perm = [0, 2, 1]>(voter_label_column)
    is_same_class = Equal(label_indices, voter_labels)
    middle_axis = Constant<value_ints = [1]>()
    voter_score_row = Unsqueeze(voter_scores, middle_axis)
    score_ratio = Constant<value_float = {MIN_VOTER_SCORE_RATIO}>()
    min_scores = Mul(score_column, score_ratio)
    is_confident = GreaterOrEqual(voter_score_row, min_scores)
    is_match = And(has_overlap, is_same_class)
    is_voter = And(is_match, is_confident)
    squared_scores = Mul(voter_score_row, voter_score_row)
    weights = Where(is_voter, squared_scores, zero)
    box_sums = MatMul(weights, voter_boxes)
    weight_sums = ReduceSum(weights, last_axis)
    mean_boxes = Div(box_sums, weight_sums)
    has_voters = Greater(weight_sums, zero)
    box_columns = Where(has_voters, mean_boxes, kept_boxes)
"""


def append_nms(proto: onnx.ModelProto, spec: ModelSpec, config: PostprocessConfig) -> None:
    """Add `detections` (batch, rows, 6) as the first output: xyxy in input pixels, score and class index."""
    box_nodes = _VOTING_NODES if spec.box_voting else "box_columns = Identity(kept_boxes)"
    nms_graph = onnx.parser.parse_graph(_NMS_GRAPH.format(box_nodes=box_nodes, **config._asdict()))
    nms_graph = onnx.compose.add_prefix_graph(nms_graph, "nms/", rename_inputs=False, rename_outputs=False)
    proto.graph.node.extend(nms_graph.node)
    proto.graph.initializer.extend(nms_graph.initializer)
    batch_axis, anchor_axis, _ = proto.graph.output[0].type.tensor_type.shape.dim
    row_count = min(anchor_axis.dim_value * len(spec.classes), config.max_detections) or "detections"
    shape = [batch_axis.dim_value or batch_axis.dim_param, row_count, 6]
    proto.graph.output.insert(0, onnx.helper.make_tensor_value_info("detections", onnx.TensorProto.FLOAT, shape))
