"""The `yolodata` and `yolov3` commands: they parse options and show results, and the libraries do the work."""
