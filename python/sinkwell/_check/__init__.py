"""The work of `sinkwell check`."""
