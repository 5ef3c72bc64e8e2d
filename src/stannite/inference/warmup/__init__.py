"""When warm-up does what, and the metrics that the host fits at its pauses."""
