"""Jobs made of many runs or timings: sweeps and benchmarks."""
