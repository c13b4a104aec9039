"""One adapter for each library of detectors."""
