"""What CUDA's objects do. The driver API and the runtime API are two C faces on them."""
