"""Results as rich tables and sentences. Loaded only when something is shown."""
