"""Read-only analyses of a manifest."""
