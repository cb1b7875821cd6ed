"""Model export for other runtimes."""
