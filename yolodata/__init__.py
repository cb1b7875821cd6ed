"""Detection labels to a parquet manifest, statistics, anchors and YOLOv3 targets. See docs/python-api.md."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
