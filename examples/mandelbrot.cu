// One thread for each pixel. Neighbours leave the loop at different times, so warps diverge.
extern "C" __global__ void mandelbrot(uchar3 *pixels, int width, int height, float2 centre,
                                      float step, int limit) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= width || row >= height) return;

    float cx = centre.x + (column - width / 2) * step, cy = centre.y + (row - height / 2) * step;
    float x = 0, y = 0;
    int count = 0;
    for (; count < limit && x * x + y * y < 256; count++) {
        float next_x = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next_x;
    }

    uchar3 colour = {0, 0, 0};
    if (count < limit) {
        // How far the last step overshot gives a fraction, which smooths out the bands.
        float phase = 0.55f * sqrtf(count + 4 - __log2f(__log2f(x * x + y * y)));
        colour.x = 128 + 127 * __cosf(phase + 0.0f);
        colour.y = 128 + 127 * __cosf(phase + 0.6f);
        colour.z = 128 + 127 * __cosf(phase + 1.1f);
    }
    pixels[row * width + column] = colour;
}
