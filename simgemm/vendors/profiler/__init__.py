"""`simgemm profile`: the MUTLASS profiler's flags, kernels and reports, over simulated times."""
