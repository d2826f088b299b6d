"""Power and interval width, from fits to simulated studies."""
