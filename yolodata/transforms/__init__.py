"""Functions from a `Manifest` to a `Manifest`."""
