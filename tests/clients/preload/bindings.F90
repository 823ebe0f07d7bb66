! The same calls through the binding that BINDING chooses: 1 is mpif.h, 2 is mpi, and 3 is mpi_f08.
#if BINDING == 3
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

module operations
#if BINDING == 3
  use mpi_f08
  use, intrinsic :: iso_c_binding
#elif BINDING == 2
  use mpi
#endif
  implicit none
#if BINDING == 1
  include 'mpif.h'
#endif
contains
  ! It keeps the left operand, so it does not commute.
#if BINDING == 3
  subroutine take_first(left_address, right_address, count, datatype)
    type(c_ptr), value :: left_address, right_address
    integer :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    call c_f_pointer(left_address, left, [count])
    call c_f_pointer(right_address, right, [count])
#else
  subroutine take_first(left, right, count, datatype)
    integer :: count, datatype, left(count), right(count)
#endif
    if (datatype == MPI_INTEGER) right = left
  end subroutine
end module

program bindings
  use operations
  implicit none
  integer :: rank, ranks, error, first(1)
  integer, asynchronous :: total(1), sent(1), received(1)
  double precision :: best(2)
  logical :: flags(2)
  HANDLE(MPI_Comm) :: comm
  HANDLE(MPI_Op) :: op
  HANDLE(MPI_Request) :: requests(3)

  call MPI_Init(error)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  call MPI_Comm_rank(comm, rank, error)
  call MPI_Comm_size(comm, ranks, error)

  total = rank
  sent = rank + 10
  call MPI_Irecv(received, 1, MPI_INTEGER, rank, 0, comm, requests(1), error)
  call MPI_Iallreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, comm, requests(2), error)
  call MPI_Isend(sent, 1, MPI_INTEGER, rank, 0, comm, requests(3), error)
  call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE, error)
  if (total(1) /= ranks * (ranks - 1) / 2 .or. received(1) /= rank + 10) error stop 'sum'
  if (requests(2) /= MPI_REQUEST_NULL) error stop 'request'

  best = [merge(5d0, 1d0, rank == 1), dble(rank)]
  call MPI_Allreduce(MPI_IN_PLACE, best, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, comm, error)
  if (any(best /= [5d0, 1d0])) error stop 'maxloc'

  flags = [.true., rank /= 1]
  call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LAND, comm, error)
  if (.not. flags(1) .or. flags(2)) error stop 'land'

  call MPI_Op_create(take_first, .false., op, error)
  call MPI_Scan(sent, first, 1, MPI_INTEGER, op, comm, error)
  if (first(1) /= 10) error stop 'user op'

  call MPI_Bcast(sent, 1, MPI_INTEGER, 1, comm, error)
  if (sent(1) /= 11) error stop 'bcast'
  call MPI_Comm_free(comm, error)
  call MPI_Finalize(error)
end program
