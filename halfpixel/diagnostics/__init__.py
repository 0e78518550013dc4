"""Questions about this machine and about other people's resizes: `doctor`, its self-test, and `identify`."""
