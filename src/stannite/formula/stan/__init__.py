"""Stan text: its layout, its fragments, and brms's names for its variables."""
