"""Ranvier as an execution provider of ONNX Runtime."""

from ranvier.onnx._explain import Explanation, Left, Node, Partition, explain
from ranvier.onnx._session import PROVIDER, add_provider, library_path, session

__all__ = [
    "PROVIDER",
    "Explanation",
    "Left",
    "Node",
    "Partition",
    "add_provider",
    "explain",
    "library_path",
    "session",
]
