"""Formulations and relaxations as sparse programs, and their Pyomo, CVXPY and file forms.

- `program` is the matrices, and knows no problem or solver.
- `choices`, `occupation`, `pairs` and `policy_space` are the variables and rows that formulations
  share.
- `linear_forms`, `product_forms` and `integer_form` are the exact formulations and restrictions.
  `beliefs`, `lifting` and `moments` are the relaxations. `moment_algebra` multiplies out the
  products of `moments`, and `moment_size` estimates how many there would be.
- `catalogue` lists them all by name. A new formulation is a function from a core to a
  `Formulation`, and a row in that list.
- `views` makes Pyomo and CVXPY models. `names`, `writers` and `exporting` make files.

Equation numbers are those of Zhang and Bareinboim's paper.
"""
