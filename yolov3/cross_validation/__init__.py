"""Out-of-fold predictions, for the label audit."""
