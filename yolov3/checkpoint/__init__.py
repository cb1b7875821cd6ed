"""Checkpoint files, Darknet files and run directories."""
