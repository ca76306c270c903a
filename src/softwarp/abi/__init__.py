"""C libraries that stand in for a GPU's own. `bridge` explains how they reach Python."""
