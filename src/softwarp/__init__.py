"""A GPU kernel compiler and a software GPU."""
