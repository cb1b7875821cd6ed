"""One module per `yolov3` command. Each imports torch only when it runs."""
