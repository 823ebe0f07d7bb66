"""A rank that is ahead is slowed down, and a node takes no more than its ranks need."""

import pytest
from harness import LIBRARY, mpirun, run


@pytest.mark.parametrize(("layout", "transports"), [(2, "all"), ("1,1", "all"), ("1,1", "self,shm,ucp")])
def test_a_root_may_post_far_ahead(programs, layout, transports):
    mpirun(layout, programs, "posted_far_ahead", UCC_TLS=transports).served(2, bcast=3000)


def test_a_node_of_16_ranks_shares_memory_within_2_gib_of_address_space(programs):
    outcome = mpirun(16, "sh", "-c", f"ulimit -v 2000000; exec {programs} turns")
    assert "warning" not in outcome.served(16, allreduce=3).output


@pytest.mark.parametrize("where", ["among_many", "behind_other_calls"])
def test_a_rank_that_has_sent_and_left_is_not_missed(cluster, where):
    run(cluster, f"a_rank_that_has_sent_and_left_is_not_missed_{where}", env={"LD_PRELOAD": str(LIBRARY)}).succeeded()


@pytest.mark.parametrize("limit", ["unlimited", "110000000"])
def test_a_root_may_use_up_its_chunks_also_where_the_file_cannot_grow(cluster, limit):
    outcome = run("prlimit", f"--fsize={limit}", cluster, "a_root_runs_far_ahead_on_one_node", env={"LD_PRELOAD": str(LIBRARY)})
    assert "warning" not in outcome.succeeded().output
