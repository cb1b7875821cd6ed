"""Box operations, letterboxing, anchors and target encoding."""
