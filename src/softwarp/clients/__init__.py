"""What Python's GPU libraries need beyond a driver: PTX in place of cubins, and CPU tensors."""
