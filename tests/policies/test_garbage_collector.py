"""Reading a policy file pauses the garbage collector."""

import gc

import pytest

import toc_opt


def test_the_garbage_collector_resumes_after_a_refused_policy(tmp_path):
    path = tmp_path / "policy.json"
    path.write_text('{"policy": {"low": []}}')
    with pytest.raises(toc_opt.InputError, match="not of the form"):
        toc_opt.load_policy(path)
    assert gc.isenabled()
