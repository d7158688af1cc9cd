"""Tables, simulations, image sets and preprocessing."""
