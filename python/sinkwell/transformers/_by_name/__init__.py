"""`attn_implementation="sinkwell"` without a SinkwellCache: attention over the model's tensors."""
