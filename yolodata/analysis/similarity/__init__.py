"""The image search behind duplicates and overlaps: features, candidate pairs, verification and their cache."""
