"""Label folders to a manifest: discover, pair, read and repair in parallel, then assemble."""
