"""The networks, and the decoding of their outputs."""
