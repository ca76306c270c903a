"""Devices, memory, queues, modules and launches."""
