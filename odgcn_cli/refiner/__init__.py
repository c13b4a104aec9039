"""Stages that improve detections, the cross-validation that chooses among them, and the model file."""
