"""Class-to-class knowledge graphs: building them, carrying them over to other classes, and storing them."""

from graphs.attributes import attribute_similarity
from graphs.bundle import bundled, bundled_for
from graphs.cooccurrences import cooccurrence
from graphs.graph import KINDS, MAX_CLASSES, Graph, GraphError, Kind
from graphs.names import match_names
from graphs.relationships import relationships_from_boxes, relationships_from_counts
from graphs.storage import load, save

__all__ = [
    "KINDS",
    "MAX_CLASSES",
    "Graph",
    "GraphError",
    "Kind",
    "attribute_similarity",
    "bundled",
    "bundled_for",
    "cooccurrence",
    "load",
    "match_names",
    "relationships_from_boxes",
    "relationships_from_counts",
    "save",
]
