"""Benchmarks, run by scripts/bench. Each figure is a ratio or a count, taken in one run."""
