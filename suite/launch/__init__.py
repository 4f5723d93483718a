"""From the start of a process to a job whose ranks agree, and that ends with a reason whatever befalls one of them."""
