"""Independent series: finds the parallel loops that a program's form hides, or that only its data show."""
