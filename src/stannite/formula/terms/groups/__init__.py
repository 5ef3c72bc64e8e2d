"""Group terms, such as `(1 + x | g)`."""
