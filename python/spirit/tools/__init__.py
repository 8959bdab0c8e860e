"""Tools around the toolkit: benchmarks, checks of a machine, demo data and sharing."""
