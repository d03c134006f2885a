import logging
from typing import Any

from numba.core import event


class _FirstRunNotice(event.Listener):
    said = False

    def on_start(self, compiling: Any) -> None:
        if not self.said and str(compiling.data["dispatcher"].py_func.__module__).startswith(__name__):
            self.said = True
            logging.getLogger(__name__).info(
                "Compiling kernels for this CPU; they are cached, so later runs are quicker"
            )

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())
