# SPDX-License-Identifier: BSD-2-Clause
"""Steps a reaction and diffusion by FFTs, and prints the seconds and the field's norm."""

import numpy
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray

SIDE = 64
STEPS = 300

world = MPI.COMM_WORLD
# FFTW would otherwise choose its algorithm by timing them, and differently in each job.
fft = PFFT(world, (SIDE,) * 3, dtype=float, grid=(-1,), planner_effort="FFTW_ESTIMATE")
field = newDistArray(fft, forward_output=False)
field[:] = numpy.random.default_rng(world.rank).uniform(-1, 1, field.shape)
waves = numpy.ogrid[fft.local_slice(forward_output=True)]
decay = numpy.exp(-1e-3 * sum(numpy.minimum(wave, SIDE - wave) ** 2 for wave in waves))


def step() -> None:
    spectrum = fft.forward(field + 0.01 * field * (1 - field * field))
    fft.backward(spectrum * decay, field)


step()  # Makes the connections.
start = MPI.Wtime()
for _ in range(STEPS):
    step()
norm = world.allreduce(float(numpy.sum(field * field))) ** 0.5
if world.rank == 0:
    print("seconds", MPI.Wtime() - start, "norm", norm)
