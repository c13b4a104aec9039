"""The public Python API, which the commands call too. Import its names from `odgcn_cli`."""
