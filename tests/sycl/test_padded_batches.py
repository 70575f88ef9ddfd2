from any_gpu.padded_batches import *  # noqa: F403
