"""One thin Typer command a file. Each imports what is heavy only when it runs."""
