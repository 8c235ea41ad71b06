"""What is done with a net: quantising, evaluating, checking and converting it."""
