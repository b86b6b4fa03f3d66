! Solves a random system of the given size with LAPACK, which spends most of its time in DGEMM.
program solve
  use, intrinsic :: iso_fortran_env, only: int64, real64
  implicit none
  real(real64), allocatable :: a(:, :), solution(:), x(:)
  integer, allocatable :: pivots(:)
  integer(int64) :: start, finish, rate
  integer :: n = 3000, info
  character(16) :: argument
  external :: dgesv

  call get_command_argument(1, argument)
  if (argument /= "") read (argument, *) n
  allocate (a(n, n), solution(n), pivots(n))
  call random_init(repeatable=.true., image_distinct=.false.)
  call random_number(a)
  call random_number(solution)
  x = matmul(a, solution)

  call system_clock(start, rate)
  call dgesv(n, 1, a, n, pivots, x, n, info)
  call system_clock(finish)
  if (info /= 0) error stop "the matrix is singular"
  print "(f6.2, ' s, with an error of ', es7.1)", real(finish - start)/real(rate), maxval(abs(x - solution))
end program
