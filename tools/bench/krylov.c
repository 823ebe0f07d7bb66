/* A Krylov solve with PETSc: the 7-point Laplacian on a cube, for a known solution.
 *
 *   krylov EDGE [PETSC_OPTIONS...]        such as -ksp_type cg -pc_type jacobi
 *
 * Prints the median seconds of a solve on the slowest rank, and its iterations. It fails if a solution is wrong. */
#include <petscdmda.h>
#include <petscksp.h>
#include <stdlib.h>

enum { SOLVES = 9, NEIGHBORS = 6 };
static const PetscReal RESIDUAL_TOLERANCE = 1e-10, ERROR_TOLERANCE = 1e-6;

/* PETSc drops the entries that lie outside the cube, which makes the boundary zero. */
static PetscErrorCode assemble(DM grid, Mat matrix) {
    const PetscScalar weights[NEIGHBORS + 1] = {NEIGHBORS, -1, -1, -1, -1, -1, -1};
    DMDALocalInfo part;
    PetscFunctionBeginUser;
    PetscCall(DMDAGetLocalInfo(grid, &part));
    for (PetscInt k = part.zs; k < part.zs + part.zm; k++)
        for (PetscInt j = part.ys; j < part.ys + part.ym; j++)
            for (PetscInt i = part.xs; i < part.xs + part.xm; i++) {
                const MatStencil points[NEIGHBORS + 1] = {
                    {k, j, i}, {k - 1, j, i}, {k + 1, j, i}, {k, j - 1, i}, {k, j + 1, i}, {k, j, i - 1}, {k, j, i + 1},
                };
                PetscCall(MatSetValuesStencil(matrix, 1, points, NEIGHBORS + 1, points, weights, INSERT_VALUES));
            }
    PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Solves from a zero guess, and compares the result with `exact`. */
static PetscErrorCode time_solve(KSP solver, Vec right_side, Vec exact, PetscReal *seconds) {
    Vec solution;
    PetscReal error;
    PetscFunctionBeginUser;
    PetscCall(VecDuplicate(exact, &solution));
    PetscCallMPI(MPI_Barrier(PETSC_COMM_WORLD));
    double start = MPI_Wtime();
    PetscCall(KSPSolve(solver, right_side, solution));
    *seconds = MPI_Wtime() - start;
    PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, seconds, 1, MPIU_REAL, MPI_MAX, PETSC_COMM_WORLD));
    PetscCall(VecAXPY(solution, -1, exact));
    PetscCall(VecNorm(solution, NORM_INFINITY, &error));
    PetscCheck(error < ERROR_TOLERANCE, PETSC_COMM_WORLD, PETSC_ERR_NOT_CONVERGED, "the solution is wrong by %g", (double)error);
    PetscCall(VecDestroy(&solution));
    PetscFunctionReturn(PETSC_SUCCESS);
}

int main(int argc, char **argv) {
    DM grid;
    Mat matrix;
    Vec exact, right_side;
    KSP solver;
    PetscReal seconds[SOLVES];
    PetscInt iterations;

    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscInt edge = argc > 1 ? atoi(argv[1]) : 0;
    PetscCheck(edge > 1, PETSC_COMM_WORLD, PETSC_ERR_USER_INPUT, "usage: krylov EDGE [PETSC_OPTIONS...]");
    PetscCall(DMDACreate3d(PETSC_COMM_WORLD, DM_BOUNDARY_GHOSTED, DM_BOUNDARY_GHOSTED, DM_BOUNDARY_GHOSTED, DMDA_STENCIL_STAR, edge, edge,
                           edge, PETSC_DECIDE, PETSC_DECIDE, PETSC_DECIDE, 1, 1, NULL, NULL, NULL, &grid));
    PetscCall(DMSetUp(grid));
    PetscCall(DMCreateMatrix(grid, &matrix));
    PetscCall(assemble(grid, matrix));
    PetscCall(MatCreateVecs(matrix, &exact, &right_side));
    PetscCall(VecSetRandom(exact, NULL));
    PetscCall(MatMult(matrix, exact, right_side));

    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetTolerances(solver, RESIDUAL_TOLERANCE, PETSC_CURRENT, PETSC_CURRENT, PETSC_CURRENT));
    PetscCall(KSPSetFromOptions(solver));
    for (int solve = 0; solve < SOLVES; solve++) PetscCall(time_solve(solver, right_side, exact, &seconds[solve]));
    PetscCall(KSPGetIterationNumber(solver, &iterations));
    PetscCall(PetscSortReal(SOLVES, seconds));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%.6e seconds for %" PetscInt_FMT " iterations\n", (double)seconds[SOLVES / 2], iterations));

    PetscCall(KSPDestroy(&solver));
    PetscCall(VecDestroy(&right_side));
    PetscCall(VecDestroy(&exact));
    PetscCall(MatDestroy(&matrix));
    PetscCall(DMDestroy(&grid));
    return PetscFinalize();
}
