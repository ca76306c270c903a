"""Tests of what each PTX instruction computes. `harness.py` says how to add some."""
