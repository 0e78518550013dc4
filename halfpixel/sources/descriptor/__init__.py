"""One resize call, in its framework's own words."""
