"""One loader per kind of source. Each exports its model with the resizes marked, and runs the real thing."""
