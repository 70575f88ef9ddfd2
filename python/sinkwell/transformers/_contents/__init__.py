"""A cache's contents outside attention: as tensors, in stock caches, and in other batches."""
