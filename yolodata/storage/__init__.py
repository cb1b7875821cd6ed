"""Manifest and predictions files."""
