! SPDX-License-Identifier: BSD-2-Clause
! Ten sums in place, through the Fortran bindings.
program sums
  implicit none
  include 'mpif.h'
  integer :: error, ranks, i, total

  call MPI_Init(error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  do i = 1, 10
    total = i
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    if (total /= i * ranks) stop 1
  end do
  call MPI_Finalize(error)
end program
