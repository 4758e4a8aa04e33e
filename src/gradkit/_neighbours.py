"""The result of `knn`, in every front end."""

from typing import Generic, NamedTuple, TypeVar

_Array = TypeVar("_Array")


class Neighbours(NamedTuple, Generic[_Array]):
    """Each query's nearest points, nearest first. Both are (..., P, k)."""

    distances: _Array
    indices: _Array
