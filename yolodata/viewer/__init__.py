"""The local web app of `yolodata view`. docs/viewer.md describes it."""
