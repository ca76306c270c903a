"""PTX text to syntax tree to thread IR."""
