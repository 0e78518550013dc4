"""Hold a trace to what the unpatched model does on real tensors."""
