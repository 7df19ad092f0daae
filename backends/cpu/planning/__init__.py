"""Plans, and the addresses and costs that generators choose them by."""
