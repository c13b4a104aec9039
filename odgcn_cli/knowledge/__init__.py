"""Which class graph to use, and building one from a data set."""
