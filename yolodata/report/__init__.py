"""The dataset as one HTML file that works offline."""
