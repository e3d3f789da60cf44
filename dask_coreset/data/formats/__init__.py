"""The ways in which rows are stored. A format is one file here and one line in `registry.FORMATS`."""
