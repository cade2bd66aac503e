# The public names. `__init__.py` reads this file, whose imports must be relative.
from . import triage as triage
from .answers.comparison import Comparison as Comparison, compare as compare
from .answers.curve import Frontier as Frontier, frontier as frontier
from .answers.diagnosis import diagnose as diagnose
from .answers.own_solver import solution_from as solution_from
from .answers.planning import plan as plan
from .answers.references import baselines as baselines
from .answers.resampling import uncertainty as uncertainty
from .answers.solution import Solution as Solution
from .answers.solving import solve as solve, solve_with_confidence as solve_with_confidence
from .core.evaluation import Evaluation as Evaluation
from .core.policy import Policy as Policy
from .display.page import report as report
from .elicitation.elicitation_file import load_elicitation as load_elicitation
from .elicitation.model import Elicitation as Elicitation
from .elicitation.queries import Query as Query
from .elicitation.solving import elicit as elicit
from .errors import (
    InputError as InputError,
    NotInstalledError as NotInstalledError,
    UnsuitableError as UnsuitableError,
)
from .fleets.dispatcher import Dispatcher as Dispatcher
from .fleets.fleet import Fleet as Fleet, Kind as Kind
from .fleets.fleet_file import load_fleet as load_fleet
from .fleets.page import report_fleet as report_fleet
from .fleets.planning import plan_fleet as plan_fleet
from .fleets.results import FleetPlan as FleetPlan, Staffing as Staffing
from .fleets.staffing import staffing as staffing
from .learning.estimation import estimate as estimate
from .learning.online import learn as learn
from .learning.partial import value_range as value_range
from .modelling import (
    export as export,
    formulate as formulate,
    to_cvxpy as to_cvxpy,
    to_pyomo as to_pyomo,
)
from .models.occupation import Formulation as Formulation
from .models.views.reading import problem_from as problem_from
from .models.views.totals import totals as totals
from .policies.judging import evaluate as evaluate
from .policies.policy_file import load_policy as load_policy, save_policy as save_policy
from .policies.runtime import Agent as Agent
from .policies.simulation import Simulation as Simulation, simulate as simulate
from .pomdps.agents import to_pomdp as to_pomdp
from .pomdps.belief_filter import BeliefFilter as BeliefFilter
from .pomdps.cassandra import load_pomdp as load_pomdp
from .pomdps.cassandra_writing import save_pomdp as save_pomdp
from .pomdps.controller import (
    Controller as Controller,
    Runner as Runner,
    simulate_controller as simulate_controller,
)
from .pomdps.pomdp import Pomdp as Pomdp
from .problems.build import from_frames as from_frames
from .problems.causal import CausalModel as CausalModel
from .problems.classes import problem_class as problem_class
from .problems.from_arrays import from_arrays as from_arrays
from .problems.importers import (
    from_gymnasium as from_gymnasium,
    from_mdptoolbox as from_mdptoolbox,
    from_quantecon as from_quantecon,
)
from .problems.option_reading import with_rules as with_rules
from .problems.problem import Problem as Problem
from .problems.problem_file import load as load, save as save
