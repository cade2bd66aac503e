"""The limit on BLAS threads, which several holders share."""


def test_the_blas_limit_lasts_until_the_last_holder_leaves():
    from threadpoolctl import threadpool_info, threadpool_limits

    from toc_opt.support.parallel import one_blas_thread

    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first = one_blas_thread(rescan=True)
    second = one_blas_thread()
    with threadpool_limits(2):
        before = threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == before
