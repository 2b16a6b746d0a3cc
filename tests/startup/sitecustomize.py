"""Run by each Python process that the tests start."""

import atexit
import gc
import importlib
import os
import sys
from types import ModuleType

# Most of them do little but import torch, Ray or MLflow, which the collector keeps rescanning.
gc.set_threshold(200_000)
atexit.register(gc.freeze)  # or it would scan them once more at the end


class DeferredCompiler(ModuleType):
    """Stands for `torch._dynamo` until more than its two ways to avoid compiling is needed.

    An optimiser imports the compiler only for these, which is a quarter of a worker's start.
    """

    def disable(self, function, *arguments, **options):
        return function

    def graph_break(self):
        pass

    def __getattr__(self, name):
        if name == "__file__":  # `inspect` asks every module
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


if os.getenv("TESTS_DEFER_COMPILER") and any("default_worker" in word for word in sys.orig_argv):
    sys.modules["torch._dynamo"] = DeferredCompiler("torch._dynamo")
