"""The road from a source file to PTX, and from PTX to code for the CPU."""
