"""One module per algorithm. Most are two device functions: `ticket = start(call)`, then `wait(call, ticket)`."""
