"""Preprocessing, augmentation, target assignment and batching."""
