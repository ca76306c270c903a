"""Draws mandelbrot.png: a 2D grid, a struct by value, and a queue that times the kernel."""

import struct
import zlib
from pathlib import Path

import numpy as np

import softwarp

WIDTH, HEIGHT = 1280, 720


def png(pixels):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


module = softwarp.load(Path(__file__).with_name("mandelbrot.cu"))
pixels = softwarp.zeros((HEIGHT, WIDTH, 3), np.uint8)
centre = np.array((-0.7453, 0.1127), [("x", "f4"), ("y", "f4")])[()]
queue = module.device.queue()


def draw(limit):
    arguments = pixels, WIDTH, HEIGHT, centre, 0.013 / WIDTH, limit
    grid = WIDTH // 16, HEIGHT // 16
    module.kernel("mandelbrot").launch(*arguments, grid=grid, block=(16, 16), queue=queue)
    return queue.record()


start = draw(limit=1)  # the first launch compiles the kernel
end = draw(limit=1000)
Path("mandelbrot.png").write_bytes(png(pixels.numpy()))
print(f"drew mandelbrot.png on {module.device.name} in {1e3 * end.seconds_since(start):.0f} ms")
