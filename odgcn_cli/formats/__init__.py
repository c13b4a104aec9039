"""Reading and writing files. How two files relate is for `alignment`."""
