"""TVM Relax modules."""
