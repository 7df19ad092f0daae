"""What `qfuse inspect` and `qfuse verify` find out about a model."""
