"""Detection on images, video files and live streams."""
