"""Run the source and the artefact, compare them, find the cause, and report."""
