"""The in-memory tables: `Manifest`, `Boxes` and `Predictions`."""
