"""The loop IR: nodes, the builder, the verifier, the printer and the reference interpreter."""
