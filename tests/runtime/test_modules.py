import numpy as np
import pytest
from kernels import SOURCE, kernel, module

import softwarp


def load(folder, source, **options):
    path = folder / "kernel.cu"
    path.write_text(source)
    return softwarp.load(path, **options)


def test_public_names_exist():
    assert all(getattr(softwarp, name) for name in softwarp.__all__)


@pytest.mark.parametrize(
    ("name", "dtype", "factor"),
    [
        ("negate", np.int32, -1),
        ("blas::negate", np.int32, -1),
        ("_ZN4blas6negateEPi", np.int32, -1),
        ("twice<float>", np.float32, 2),
        ("blas::twice<int>", np.int32, 2),
    ],
)
def test_cxx_names(name, dtype, factor):
    data = np.array([3], dtype)
    kernel(name).launch(data, grid=1, block=1)
    assert data[0] == 3 * factor


def test_wrong_names():
    assert "add" in module().kernels
    with pytest.raises(softwarp.UsageError, match=r"'twice' is ambiguous.*twice<float>"):
        kernel("twice")
    with pytest.raises(softwarp.UsageError, match=r"no kernel 'sub'; the module has .*'add'"):
        kernel("sub")
    with pytest.raises(softwarp.UsageError, match="unknown check 'races'"):
        softwarp.load(SOURCE, checks=["races"])
    with pytest.raises(softwarp.UsageError, match="the name of a file"):
        softwarp.load(SOURCE.read_text())


def test_variables():
    fresh, out = softwarp.load(SOURCE), np.zeros(4, np.float32)
    fresh.kernel("variables").launch(out, grid=1, block=1)
    assert out.tolist() == [7, 0, 1.5, 2.5]
    assert fresh.variable("counter", np.int32).numpy().tolist() == [8]
    fresh.variable("weights", np.float32).copy_from([4, 5, 6])
    fresh.variable("unset", np.int32).fill(-1)
    fresh.kernel("variables").launch(out, grid=1, block=1)
    assert out.tolist() == [8, -1, 5, 6]
    assert softwarp.load(SOURCE).variable("counter", np.int32).numpy()[0] == 7
    with pytest.raises(softwarp.UsageError, match="12 bytes, so it cannot hold float64"):
        fresh.variable("weights", np.float64)


def test_closed_module():
    with softwarp.load(SOURCE) as fresh:
        nothing = fresh.kernel("nothing")
        nothing.launch(grid=1, block=1)
    with pytest.raises(softwarp.UsageError, match="closed"):
        nothing.launch(grid=1, block=1)


def test_linking(tmp_path):
    main, library = tmp_path / "main.cu", tmp_path / "library.cu"
    main.write_text("""
        extern __device__ int offset;
        __device__ int cube(int);
        __global__ void run(int *out) { out[threadIdx.x] = cube(threadIdx.x) + offset; }""")
    library.write_text("__device__ int offset = 100; __device__ int cube(int x) { return x*x*x; }")
    out = np.zeros(3, np.int32)
    softwarp.load([main, library]).kernel("run").launch(out, grid=1, block=3)
    assert out.tolist() == [100, 101, 108]
    with pytest.raises(softwarp.CompileError, match=r"cube|offset"):
        softwarp.load(main).kernel("run").launch(out, grid=1, block=3)


def test_cooperative_launch(tmp_path):
    rotate = load(
        tmp_path,
        """
        #include <cooperative_groups.h>
        __global__ void rotate(int *data) {
            auto grid = cooperative_groups::this_grid();
            int next = data[(grid.thread_rank() + 64) % grid.size()];
            grid.sync();
            data[grid.thread_rank()] = next;
        }""",
    ).kernel("rotate")
    data = np.arange(7 * 64, dtype=np.int32)
    rotate.launch(data, grid=7, block=64, cooperative=True)
    assert data.tolist() == np.roll(np.arange(7 * 64), -64).tolist()
    with pytest.raises(softwarp.UsageError, match=r"at most \d+ blocks, not 1000000"):
        rotate.launch(data, grid=10**6, block=64, cooperative=True)


@pytest.mark.software_only
def test_choice_of_cpu(monkeypatch):
    data = np.zeros(1, np.int32)
    softwarp.load(SOURCE, cpu="generic").kernel("add").launch(1, 2, data, grid=1, block=1)
    assert data[0] == 2
    monkeypatch.setenv("SOFTWARP_CPU", "z80")
    with pytest.raises(softwarp.Error, match="no CPU 'z80'"):
        softwarp.load(SOURCE)
