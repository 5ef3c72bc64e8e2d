"""Linear algebra: the dense building blocks, and the Stan functions made of them."""
