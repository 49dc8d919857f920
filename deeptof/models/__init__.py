"""Networks, and the folders that store them."""
