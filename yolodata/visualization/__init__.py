"""Drawing boxes, targets and figures."""
