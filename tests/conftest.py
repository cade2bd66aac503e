import gc
import json
import os
import sys

import pytest
from click.testing import CliRunner
from hypothesis import settings
from shared import MEDICAL

import toc_opt
from toc_opt.cli import cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_configure(config):
    """Set up the environment that xdist's workers and the tests' own processes inherit."""
    # The cores are taken by the workers, so further threads would only wait for each other.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    # Without bytecode, each new process spends seconds compiling SciPy and pandas. Where none is
    # wanted beside the sources, it goes into pytest's cache.
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        sys.pycache_prefix = str(config.rootpath / ".pytest_cache" / "bytecode")
        sys.dont_write_bytecode = False
        os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix


def pytest_collection_finish():
    """Spare the garbage collector the modules and tests, which live to the end."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Under TOC_OPT_REQUIRE=tools or =ipopt, a test skipped for want of those is a failure."""
    report = yield
    wanted = "ipopt" if item.get_closest_marker("ipopt") else "tools"
    if report.skipped and os.environ.get("TOC_OPT_REQUIRE") == wanted:
        report.outcome = "failed"
        report.longrepr = f"skipped, but required: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _needs_ipopt(request):
    if request.node.get_closest_marker("ipopt"):
        pytest.importorskip("cyipopt")


@pytest.fixture
def medical():
    return toc_opt.load(MEDICAL)


@pytest.fixture
def run():
    """Run a command in this process, check its exit status, and return what it printed."""

    def command(*words, status=0):
        result = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        if "--json" in words and status != 2:
            return json.loads(result.stdout, parse_constant=pytest.fail)
        return result.stderr if status == 2 else result.stdout

    return command
