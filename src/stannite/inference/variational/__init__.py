"""Normal approximations to a density: ADVI, Pathfinder and Laplace's method."""
