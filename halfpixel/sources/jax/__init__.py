"""JAX functions and Flax modules."""
