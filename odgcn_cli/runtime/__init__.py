"""Devices, processes, outputs and progress: what every long job needs."""
