"""What `sinkwell bench` runs. Nothing here is public. docs/benchmark.md has the method."""
