"""Records a real GPU's answers to the cases of some families.

With tests/ on PYTHONPATH, on a machine with an sm_90 GPU, cuda-bindings, NumPy and pytest:

    python -m instructions.record run answers.npz integer logic

Then on any machine, as often as the models change:

    python -m instructions.record keep answers.npz integer logic

`keep` prints each value that a model rejects, and writes gpu/FAMILY.txt. Given several files
joined by commas, it takes each case from the last one that has it.
"""

import argparse
import importlib
import subprocess

import numpy as np

from instructions import recordings
from instructions.cases import BLOCK, batches
from instructions.harness import report


def cases_of(family):
    cases = importlib.import_module(f"instructions.test_{family}").CASES
    return [case for case in cases if case.target == "sm_90" and case.recorded]


def checked(results):
    status, *values = results
    if status:
        raise RuntimeError(status.name)
    return values[0] if values else None


def launch(driver, batch):
    """The batch's outputs, with all threads active."""
    module = checked(driver.cuModuleLoadData(batch.ptx().encode() + b"\0"))
    kernel = checked(driver.cuModuleGetFunction(module, b"cases"))
    outputs = batch.empty_outputs()
    arrays = (batch.inputs(), outputs, np.ones(batch.rows, np.uint8))
    buffers = [checked(driver.cuMemAlloc(array.nbytes)) for array in arrays]
    for buffer, array in zip(buffers, arrays, strict=True):
        checked(driver.cuMemcpyHtoD(buffer, array.ctypes.data, array.nbytes))
    values = np.array([int(buffer) for buffer in buffers], np.uint64)
    pointers = np.array([values.ctypes.data + 8 * i for i in range(len(values))], np.uint64)
    shape = (batch.rows // BLOCK, 1, 1, BLOCK, 1, 1)
    checked(driver.cuLaunchKernel(kernel, *shape, 0, 0, pointers.ctypes.data, 0))
    checked(driver.cuMemcpyDtoH(outputs.ctypes.data, buffers[1], outputs.nbytes))
    for buffer in buffers:
        checked(driver.cuMemFree(buffer))
    checked(driver.cuModuleUnload(module))
    return outputs


def run(path, families):
    from cuda.bindings import driver

    checked(driver.cuInit(0))
    context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(0))))
    checked(driver.cuCtxSetCurrent(context))
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    device = subprocess.check_output(query, text=True).strip().replace(", ", ", driver ")
    answers = {"device": np.array(device)}
    for family in families:
        for batch in batches(cases_of(family)):
            try:
                outputs = launch(driver, batch)
            except RuntimeError as error:
                print(f"{family}: {error} in the batch that starts with {batch.cases[0].code}")
                continue
            answers |= {recordings.key(case): got for case, got in batch.split(outputs)}
    np.savez_compressed(path, **answers)
    print(f"{len(answers) - 1} cases ran on {device}")


def keep(paths, families):
    answers = {}
    for path in paths.split(","):
        answers |= np.load(path)
    for family in families:
        cases = {recordings.key(case): case for case in cases_of(family)}
        found = {key: case for key, case in cases.items() if key in answers}
        print(report((case, case.mismatches(answers[key])) for key, case in found.items()))
        summaries = {key: recordings.summarize(case, answers[key]) for key, case in found.items()}
        recordings.write(family, answers["device"], summaries)
        print(f"{family}: kept {len(found)} of {len(cases)} cases")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=("run", "keep"))
    parser.add_argument("answers")
    parser.add_argument("families", nargs="+")
    arguments = parser.parse_args()
    {"run": run, "keep": keep}[arguments.step](arguments.answers, arguments.families)
