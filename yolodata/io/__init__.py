"""File system access and image decoding."""
