"""What a solver.prototxt says: its update rule, and the nets and weights that it names. `path` is that file."""

from pathlib import Path

from converters.errors import CaffeError
from converters.formats import locate, read_net
from converters.formats.schema import Message, enum_name
from converters.formats.upgrade import upgrade_net
from converters.solver.learning_rate import POLICIES
from converters.solver.update_rules import RULES, Rule

TRAIN_NET_FIELDS = ("net", "train_net", "net_param", "train_net_param")


def checked_rule(param: Message, path: Path) -> Rule:
    """Check the fields that the update rule and the learning rate policy need, and return the rule."""

    def require(condition: object, cause: str) -> None:
        if not condition:
            raise CaffeError(f"{path}: {cause}")

    require(not (param.HasField("type") and param.HasField("solver_type")), "has both type and solver_type")
    old_names = {name.upper(): name for name in RULES}
    name = old_names[enum_name(param, "solver_type")] if param.HasField("solver_type") else param.type
    require(name in RULES, f"unknown solver type {name!r}; known: {', '.join(RULES)}")
    require(name not in ("AdaGrad", "RMSProp") or not param.momentum, f"{name} takes no momentum")
    require(name != "Adam" or max(param.momentum, param.momentum2) < 1, "Adam needs momenta below 1")
    require(param.lr_policy in POLICIES, f"lr_policy is {param.lr_policy!r}; known: {', '.join(POLICIES)}")
    require(param.lr_policy != "step" or param.stepsize > 0, "the step policy needs a stepsize")
    require(param.lr_policy != "poly" or param.max_iter > 0, "the poly policy needs a max_iter")
    require(param.regularization_type in ("L1", "L2"), "regularization_type must be L1 or L2")
    require(min(param.iter_size, param.average_loss) >= 1, "iter_size and average_loss must be positive")
    return RULES[name]


def train_net_source(param: Message, path: Path) -> Message | str:
    """The training net as the solver gives it: a NetParameter, or the name of a file."""
    given: list[Message | str] = [getattr(param, name) for name in TRAIN_NET_FIELDS if param.HasField(name)]
    if len(given) != 1:
        raise CaffeError(f"{path}: needs exactly one of net, train_net, net_param and train_net_param")
    return given[0]


def named_net(source: Message | str, path: Path) -> tuple[Path, Message]:
    """Read a net that a solver names or contains. Returns the file that holds it, and its upgraded definition."""
    if isinstance(source, str):
        return (file := _find(source, path)), read_net(file)
    return path, upgrade_net(source, str(path))


def starting_weights(param: Message, path: Path) -> list[Path]:
    """The files in the solver's `weights` fields, in the order in which they are loaded."""
    return [_find(name.strip(), path) for names in param.weights for name in names.split(",")]


def _find(named: str, path: Path) -> Path:
    if (found := locate(named, path.parent)) is None:
        raise CaffeError(f"{path}: {named!r} was not found")
    return found
