# SPDX-License-Identifier: BSD-2-Clause
"""Solves one Poisson problem many times, and prints the seconds and the solution's norm."""

from mpi4py import MPI
from petsc4py import PETSc

SIDE = 32
SOLVES = 40


def neighbours(point: int) -> list[int]:
    return [
        point + step * stride
        for stride in (1, SIDE, SIDE**2)
        for step in (-1, 1)
        if 0 <= point // stride % SIDE + step < SIDE
    ]


matrix = PETSc.Mat().createAIJ(SIDE**3, nnz=(7, 1))
for row in range(*matrix.getOwnershipRange()):
    columns = neighbours(row)
    matrix.setValues(row, [row, *columns], [6] + [-1] * len(columns))
matrix.assemble()
solution, source = matrix.createVecs()
source.set(1)

solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.getPC().setType("jacobi")
solver.setTolerances(rtol=1e-10)

solver.solve(source, solution)  # Makes the connections.
start = MPI.Wtime()
for _ in range(SOLVES):
    solver.solve(source, solution)
PETSc.Sys.Print("seconds", MPI.Wtime() - start, "norm", solution.norm())
