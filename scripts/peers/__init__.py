"""Other people's projectors, for benchmarks and cross-checks. The product depends on none of them."""
