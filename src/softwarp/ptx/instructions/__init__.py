"""The meaning of each PTX instruction, a file per family. Importing a file adds its rows."""
