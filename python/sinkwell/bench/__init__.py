"""What `sinkwell bench` runs. Nothing here is public. See docs/reference/benchmark.md."""
