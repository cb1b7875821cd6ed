"""One module per `yolodata` command. Each imports the library only when it runs, which keeps `--help` fast."""
