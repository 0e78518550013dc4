"""halfpixel and the plain exporter, side by side in one run. `make bench` runs all the parts."""
