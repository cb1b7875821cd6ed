"""One module a label format, each with a reader and a writer."""
