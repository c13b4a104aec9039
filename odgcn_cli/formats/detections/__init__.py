"""Reading detections as they were written, and writing them back in the same way."""
