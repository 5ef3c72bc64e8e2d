"""Complex numbers. A complex value is a `Record` of two real values of one shape: its real and imaginary parts."""
