"""What follows a formula's fit: predictions, effects, criteria and pictures."""
