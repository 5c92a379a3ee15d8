"""`Solver`: Caffe's update rules and learning rate policies, in one process or several."""

from converters.solver.solver import Solver
from converters.solver.solver_file import named_net, starting_weights, train_net_source

__all__ = ["Solver", "named_net", "starting_weights", "train_net_source"]
