"""torchvision's detectors with fixed shapes. Their own code has lists whose lengths hang on data."""
