"""The forest, the logistic lines and the slopes of each class."""
