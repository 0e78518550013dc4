"""Turn a source's export into an exact graph, and build its engine."""
