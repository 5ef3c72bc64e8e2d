"""Independent series: finds the parallel loops that a program's spelling hides, or that only its data show."""
