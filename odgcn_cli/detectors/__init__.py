"""Running detectors on images: one adapter for each library, behind one interface."""
