"""What tilemark measures, and how it shows the results."""
