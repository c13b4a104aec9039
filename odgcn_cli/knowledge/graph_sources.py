"""From the files that knowledge comes in to a graph."""

from dataclasses import replace
from pathlib import Path

import graphs
from odgcn_cli.errors import InputError
from odgcn_cli.formats.files import read_text
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.formats.ids import some
from odgcn_cli.formats.limits import check_class_count
from odgcn_cli.knowledge import visual_genome
from odgcn_cli.knowledge.ade20k import is_ade20k, read_ade20k
from odgcn_cli.knowledge.attribute_table import read_attribute_table
from odgcn_cli.knowledge.defaults import counted_graph
from odgcn_cli.structures import GroundTruth


def graph_from_labels(path: Path, kind: graphs.Kind, split: str, top_classes: int) -> graphs.Graph:
    """From ground truth in any format. Visual Genome's own attributes and relationships are used."""
    genome = visual_genome.is_visual_genome(path)
    if kind == "attribute" and not genome:
        raise InputError(
            "Boxes say nothing of attributes. Give a class-by-attribute CSV with --attributes, a Visual "
            "Genome folder with --gt, or carry the bundled one over with --graph coco-attribute --classes."
        )
    truth = read_data_set(path, split, top_classes)
    names, name = truth.classes.names, path.resolve().name
    if not len(truth):
        raise InputError(f"{path} has no boxes to build a graph from.")
    if kind == "attribute":
        counts = visual_genome.count_attributes(path, names)
        source = f"Visual Genome ({name}): {counts.sum():,.0f} uses of {counts.shape[1]} attributes"
        return graphs.attribute_similarity(names, counts, source)
    if kind == "relationship" and genome:
        counts = visual_genome.count_relationships(path, names)
        source = f"Visual Genome ({name}): {counts.sum():,.0f} relationships"
        return graphs.relationships_from_counts(names, counts, source)
    graph = counted_graph(kind, truth)
    assert graph is not None
    return replace(graph, source=f"{name}: {graph.source} in {len(truth.images):,} images")


def graph_from_table(path: Path) -> graphs.Graph:
    names, counts = read_attribute_table(path)
    return graphs.attribute_similarity(names, counts, f"{path.name}: {counts.shape[1]} attributes")


def read_class_names(path: Path, split: str, top_classes: int) -> tuple[str, ...]:
    """From a text file of one name a line, or from any ground truth."""
    if path.suffix.lower() not in (".txt", ".names"):
        return read_data_set(path, split, top_classes).classes.names
    names = tuple(filter(None, map(str.strip, read_text(path).splitlines())))
    check_class_count(path, len(names))
    return names


def carried_over(graph: graphs.Graph, names: tuple[str, ...]) -> tuple[graphs.Graph, list[str]]:
    carried, unmatched = graph.for_classes(names)
    if len(unmatched) == len(names):
        raise InputError(
            f"The graph knows none of these classes ({some(names)}); it has {some(graph.names)}."
        )
    return carried, unmatched


def read_data_set(path: Path, split: str, top_classes: int) -> GroundTruth:
    """Visual Genome, ADE20K, or any other ground truth."""
    if visual_genome.is_visual_genome(path):
        return visual_genome.read_visual_genome(path, top_classes)
    return read_ade20k(path) if is_ade20k(path) else read_ground_truth(path, split)
