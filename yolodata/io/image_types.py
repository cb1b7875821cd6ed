"""Supported image suffixes and the pixel limit."""

JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"})
HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
IMAGE_SUFFIXES = (
    JPEG_SUFFIXES | HEIF_SUFFIXES | {".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif", ".ppm", ".pgm"}
)
MAX_PIXELS = 500_000_000
