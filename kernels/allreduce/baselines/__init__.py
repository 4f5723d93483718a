"""Other libraries' allreduce: the rivals in a benchmark, and the engines between peer domains."""
