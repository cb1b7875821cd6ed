"""Engines map uint8 images (batch, height, width, 3 or 4) to the boxes and scores of every anchor."""
