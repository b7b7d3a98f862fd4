# SPDX-License-Identifier: BSD-2-Clause
"""Solves one convection-diffusion problem many times, and prints the seconds and the solution's norm."""

from mpi4py import MPI
from petsc4py import PETSc

SIDE = 16
SOLVES = 300
# The weights of the upwind and the downwind neighbour.
WEIGHTS = {-1: -1.25, 1: -0.75}

matrix = PETSc.Mat().createAIJ(SIDE**2, nnz=(5, 1))
for row in range(*matrix.getOwnershipRange()):
    matrix.setValue(row, row, 4)
    for stride in (1, SIDE):
        for step, weight in WEIGHTS.items():
            if 0 <= row // stride % SIDE + step < SIDE:
                matrix.setValue(row, row + step * stride, weight)
matrix.assemble()
solution, source = matrix.createVecs()
source.set(1)

PETSc.Options()["ksp_gmres_modifiedgramschmidt"] = True
solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("gmres")
solver.getPC().setType("jacobi")
solver.setTolerances(rtol=1e-10)
solver.setFromOptions()

solver.solve(source, solution)  # Makes the connections.
start = MPI.Wtime()
for _ in range(SOLVES):
    solver.solve(source, solution)
PETSc.Sys.Print("seconds", MPI.Wtime() - start, "norm", solution.norm())
