"""What `sinkwell bench` runs. Nothing here is public. docs/reference/benchmark.md has the method."""
