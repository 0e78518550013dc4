"""Run a converted model as a deployment would, and show its answer."""
