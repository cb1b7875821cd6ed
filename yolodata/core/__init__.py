"""Errors, problem codes, progress callbacks, process pools and array utilities."""
