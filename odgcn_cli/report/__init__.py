"""Terminal, HTML and CSV views of the numbers."""
