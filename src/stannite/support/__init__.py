"""What several layers share, and that knows nothing of models."""
