#include "datatypes.h"

enum { MAX_DEPTH = 3, MAX_BLOCKS = 64, ALIGNMENT = 8 };

int below(Random *random, int limit) {
    random->state = random->state * 6364136223846793005u + 1442695040888963407u;
    return (random->state >> 33) % limit;
}

int divisor_of(Random *random, int number) {
    int divisor = 1 + below(random, number);
    while (number % divisor) divisor--;
    return divisor;
}

MPI_Aint extent_of(MPI_Datatype datatype) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(datatype, &lower, &extent);
    return extent;
}

static MPI_Aint aligned(MPI_Aint bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

/* The MPIs differ in the extents that they work out. */
static MPI_Datatype with_own_extent(MPI_Datatype datatype, MPI_Aint padding) {
    MPI_Aint data_start, data_extent;
    MPI_Datatype resized;
    MPI_Type_get_true_extent(datatype, &data_start, &data_extent);
    MPI_Type_create_resized(datatype, 0, aligned(data_start + data_extent + padding), &resized);
    MPI_Type_free(&datatype);
    return resized;
}

/* `blocks` blocks of `length` items each. The indexed ones run backwards. */
static MPI_Datatype repeat(Random *random, MPI_Datatype item, int blocks, int length) {
    int stride = length + below(random, 3), order = below(random, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    int lengths[MAX_BLOCKS], starts[MAX_BLOCKS];
    MPI_Aint byte_starts[MAX_BLOCKS], byte_stride = aligned(stride * extent_of(item));
    MPI_Datatype made;
    for (int block = 0; block < blocks; block++) {
        lengths[block] = length;
        starts[block] = (blocks - 1 - block) * stride + 1;
        byte_starts[block] = (blocks - 1 - block) * byte_stride;
    }
    int grid[] = {2, 2}, kinds[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK}, arguments[] = {1, MPI_DISTRIBUTE_DFLT_DARG};
    switch (below(random, 9)) {
    case 0: MPI_Type_contiguous(blocks * length, item, &made); break;
    case 1: MPI_Type_vector(blocks, length, stride, item, &made); break;
    case 2: MPI_Type_create_hvector(blocks, length, byte_stride, item, &made); break;
    case 3: MPI_Type_indexed(blocks, lengths, starts, item, &made); break;
    case 4: MPI_Type_create_hindexed(blocks, lengths, byte_starts, item, &made); break;
    case 5: MPI_Type_create_indexed_block(blocks, length, starts, item, &made); break;
    case 6: MPI_Type_create_hindexed_block(blocks, length, byte_starts, item, &made); break;
    case 7: MPI_Type_create_subarray(2, (int[]){blocks + 1, length + 2}, (int[]){blocks, length}, (int[]){1, 1}, order, item, &made); break;
    default: MPI_Type_create_darray(4, below(random, 4), 2, (int[]){2 * blocks, 2 * length}, kinds, arguments, grid, order, item, &made);
    }
    return made;
}

static MPI_Datatype tree(Random *random, MPI_Datatype leaf, int leaves, int depth) {
    MPI_Datatype made;
    if (depth >= MAX_DEPTH || !below(random, 4)) {
        if (leaves == 1) MPI_Type_dup(leaf, &made);
        else MPI_Type_contiguous(leaves, leaf, &made);
        if (below(random, 2)) return made;
    } else if (leaves > 1 && !below(random, 4)) {
        int first = 1 + below(random, leaves - 1);
        MPI_Datatype parts[2];
        parts[0] = tree(random, leaf, first, depth + 1);
        parts[1] = tree(random, leaf, leaves - first, depth + 1);
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){aligned(extent_of(parts[1])), 0}, parts, &made);
        MPI_Type_free(&parts[0]);
        MPI_Type_free(&parts[1]);
    } else {
        int blocks = divisor_of(random, leaves), length = divisor_of(random, leaves / blocks);
        MPI_Datatype item = tree(random, leaf, leaves / blocks / length, depth + 1);
        made = repeat(random, item, blocks, length);
        MPI_Type_free(&item);
    }
    return with_own_extent(made, below(random, 6) ? 0 : ALIGNMENT);
}

MPI_Datatype random_datatype(Random *random, MPI_Datatype leaf, int leaves) {
    MPI_Datatype made = tree(random, leaf, leaves, 0);
    MPI_Type_commit(&made);
    return made;
}
