"""One module or package per benchmark: its axes, inputs, check and rates."""
