"""How a detections file relates to its ground truth: its images, boxes and classes."""
