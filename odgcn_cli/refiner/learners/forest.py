"""Boosted trees: grown by LightGBM, kept as plain arrays, and run without it.

T: trees. S: splits in a tree; nodes 0..S-1 split, and nodes S..2S are leaves. F: features. N: rows.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.structures import Floats, Ints
from odgcn_cli.structures.arrays import check_shape
from odgcn_cli.structures.kernels import kernel

Features = Mapping[str, Floats]  # each (N,)
ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class TreeParams:
    trees: int
    leaves: int
    rate: float
    l2: float
    feature_share: float
    random_cuts: bool

    def shortened(self, share: float) -> Self:
        """Fewer and smaller trees, with longer steps: little data supports no more."""
        trees, leaves = round(self.trees * share), round(self.leaves * share**0.5)
        return replace(self, trees=trees, leaves=leaves, rate=self.rate / share**0.6)


class Forest(msgspec.Struct, frozen=True):
    names: tuple[str, ...]
    feature: Ints  # (T, S)
    threshold: Floats  # (T, S) at or below it, a row goes left
    children: Ints  # (T, S, 2)
    value: Floats  # (T, 2S + 1) of splits too, for attribution

    def __post_init__(self) -> None:
        trees, splits = self.feature.shape
        check_shape("threshold", self.threshold, (trees, splits))
        check_shape("children", self.children, (trees, splits, 2))
        check_shape("value", self.value, (trees, 2 * splits + 1))
        known = (self.feature >= 0) & (self.feature < len(self.names))
        downward = (self.children > np.arange(splits)[:, None]) & (self.children <= 2 * splits)
        if not (known.all() and downward.all()):
            raise ValueError("a tree points outside itself")

    @classmethod
    def fit(
        cls,
        features: Features,
        target: Floats,
        weight: Floats,
        start: Floats,
        loss: str | Callable[[Floats, Any], tuple[Floats, Floats]],
        growth: TreeParams,
        seed: int,
    ) -> Self:
        """Trees whose sum, added to `start`, predicts `target`."""
        try:
            import lightgbm
        except OSError as error:  # its wheels leave OpenMP to the system
            raise InputError(
                f"LightGBM cannot be loaded ({error}). Install OpenMP: `brew install libomp` on a Mac, or "
                "`apt-get install libgomp1` on Linux."
            ) from error

        params = {
            "objective": loss,
            "num_leaves": growth.leaves,
            "learning_rate": growth.rate,
            "lambda_l2": growth.l2,
            "feature_fraction": growth.feature_share,
            "extra_trees": growth.random_cuts,
            "min_data_in_leaf": 40,
            "feature_pre_filter": False,
            "max_bin": 63,
            "bin_construct_sample_cnt": 20_000,
            "use_missing": False,
            "force_col_wise": True,
            "num_threads": 1,  # folds run side by side instead, so results do not depend on the core count
            "seed": seed,
            "verbose": -1,
        }
        table = np.array(list(features.values()), np.float32).T
        data = lightgbm.Dataset(table, target, weight=weight, init_score=start, params=params)
        booster = lightgbm.train(params, data, growth.trees, keep_training_booster=True)
        return cls._parse(booster.model_to_string(), tuple(features), growth.leaves - 1)

    @classmethod
    def _parse(cls, text: str, names: tuple[str, ...], splits: int) -> Self:
        blocks = text.partition("end of trees")[0].split("\nTree=")[1:]
        feature = np.zeros((len(blocks), splits), np.int32)
        threshold = np.zeros((len(blocks), splits))
        children = np.full((len(blocks), splits, 2), splits, np.int32)
        value = np.zeros((len(blocks), 2 * splits + 1), np.float32)
        for t, block in enumerate(blocks):
            tree = {key: rest.split() for key, _, rest in (line.partition("=") for line in block.split("\n"))}
            n = len(tree["split_feature"])
            value[t, splits : splits + n + 1] = tree["leaf_value"]
            if n:
                feature[t, :n], threshold[t, :n] = tree["split_feature"], tree["threshold"]
                value[t, :n] = tree["internal_value"]
                child = np.array([tree["left_child"], tree["right_child"]], int).T
                children[t, :n] = np.where(child < 0, splits + ~child, child)  # ~k names leaf k
        # Features are float32, so rounding each threshold down changes no comparison.
        single = threshold.astype(np.float32)
        single = np.where(single > threshold, np.nextafter(single, np.float32(-np.inf)), single)
        return cls(names, feature, single, children, value)

    def scaled(self, strength: float) -> Self:
        return msgspec.structs.replace(self, value=self.value * np.float32(strength))

    def predict(self, features: Features) -> Floats:
        table = self._table(features)
        total = np.zeros(table.shape[1], np.float32)
        node = np.empty(ROWS_AT_ONCE, np.int32)
        _add_leaves(table, self.feature, self.threshold, self.children, self.value, node, total)
        return total

    def attribute(self, features: Features) -> dict[str, Floats]:
        """Each feature's part in `predict`: the change in value at every split on the row's path."""
        table = self._table(features)
        parts = np.zeros(table.shape)
        splits = self.feature.shape[1]
        for feature, threshold, children, value in zip(
            self.feature, self.threshold, self.children, self.value, strict=True
        ):
            rows, node = np.arange(table.shape[1]), np.zeros(table.shape[1], int)
            while len(rows):
                child = children[node, (table[feature[node], rows] > threshold[node]).astype(int)]
                parts[feature[node], rows] += value[child] - value[node]
                rows, node = rows[child < splits], child[child < splits]
        return dict(zip(self.names, parts, strict=True))

    def _table(self, features: Features) -> Floats:
        return np.array([features[name] for name in self.names], np.float32)  # (F, N)


@kernel
def _add_leaves(
    table: Floats, feature: Ints, threshold: Floats, children: Ints, value: Floats, node: Ints, total: Floats
) -> None:
    # Offering every split to a block of rows has no branches, and vectorises; walking each row does not.
    for first in range(0, len(total), len(node)):
        out = total[first : first + len(node)]
        for t in range(len(feature)):
            for r in range(len(out)):
                node[r] = 0
            for s in range(feature.shape[1]):
                column = table[feature[t, s]][first:]
                here, cut = np.int32(s), threshold[t, s]
                left, right = np.int32(children[t, s, 0] - s), np.int32(children[t, s, 1] - s)
                for r in range(len(out)):  # adding 0 is several times as fast as a masked store
                    step = left if column[r] <= cut else right
                    node[r] += step & -np.int32(node[r] == here)
            leaves = value[t]
            for r in range(len(out)):
                out[r] += leaves[np.uint32(node[r])]
