"""The benchmark on a GPU, through CUDA or SYCL."""
