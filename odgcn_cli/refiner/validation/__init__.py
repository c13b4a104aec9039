"""Held-out measurement: related images, folds and cross-validation."""
