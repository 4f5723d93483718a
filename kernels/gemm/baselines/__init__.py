"""Other people's kernels for the same problems. Each module has `unmet`, `prepare` and `settings`."""
