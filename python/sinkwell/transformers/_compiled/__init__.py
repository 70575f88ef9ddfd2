"""A forward with a SinkwellCache, as operators that torch.compile can put in one graph."""
