"""The optimum of a model file, by each of four solvers."""

import re
import subprocess

import highspy
import pyscipopt
from shared import tool


def by_highs(path):
    solver = highspy.Highs()
    solver.silent()
    assert solver.readModel(str(path)) == highspy.HighsStatus.kOk
    solver.run()
    return solver.getObjectiveValue()


def by_scip(path):
    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.setParam("limits/gap", 1e-5)
    model.optimize()
    return model.getObjVal()


def by_glpk(path):
    flag = "--freemps" if path.suffix == ".mps" else "--lp"
    subprocess.run(
        [tool("glpsol"), flag, path, "-o", f"{path}.out"], check=True, capture_output=True
    )
    return float(
        re.search(r"Objective: +\S+ = (\S+)", path.with_name(f"{path.name}.out").read_text())[1]
    )


def by_cbc(path):
    subprocess.run(
        [tool("cbc"), path, "solve", "solu", f"{path}.out"], check=True, capture_output=True
    )
    return float(
        re.search(
            r"Optimal - objective value (\S+)", path.with_name(f"{path.name}.out").read_text()
        )[1]
    )
