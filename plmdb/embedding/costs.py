"""Before a long wait, say what the quicker ways would cost."""

from plmdb.options import PRESETS
from plmdb.progress import duration

LONG_WAIT = 600  # seconds
_ATTENTION = 500  # what attention adds to a layer's width, in effect, for proteins of a usual length
_USUAL_LENGTH = 350
_PROFILE_SHAPE = 30, 640
_SHAPES = {"medium": (10, 480), "light": (5, 320)}  # the layers that are run, and their width


def _work(layers: int, width: int) -> int:
    return layers * width * (width + _ATTENTION)


def quicker_ways(seconds: float, residues: int, layers: int, width: int) -> str:
    """Scaled from the time that a model of this shape takes on this machine."""
    unit = seconds / _work(layers, width)
    hundred_queries = unit * _work(*_PROFILE_SHAPE) * 100 * _USUAL_LENGTH / residues
    ways = [f"--preset fast embeds no target, and 100 queries in about {duration(hundred_queries)}"]
    ways += [
        f"--preset {name} (for queries, --query-model {PRESETS[name]['model']}) takes about "
        + duration(unit * _work(*shape))
        for name, shape in _SHAPES.items()
        if _work(*shape) < _work(layers, width)
    ]
    return "Quicker, and less sensitive: " + "; ".join(ways)
