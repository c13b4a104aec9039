"""Why the stages changed a row."""
