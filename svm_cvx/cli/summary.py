"""The part of `train`'s output that follows the KKT report: the preprocessing, the tuned parameters and the scores."""

import warnings
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.tables import Table
from svm_cvx.cli.recipe import Recipe
from svm_cvx.cli.scores import NAMES, score_of
from svm_cvx.io.cells import is_mostly_distinct
from svm_cvx.prediction.encoding import Encoding


class Summary:
    """Collects lines of text and entries of the JSON record from each step of `train`."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.score_name = NAMES[recipe.task]
        self.lines: list[tuple[str, str]] = []
        self.record: dict[str, Any] = dict.fromkeys(("score", "recall", "cv_score", "cv_recall", "best_search_score"))
        self.record |= {"tuned": {}, "categories": {}, "gaps_filled": {}}

    def add_preparation(self, encoding: Encoding | None) -> None:
        """Report which columns were one-hot encoded and how many missing values were filled in."""
        if encoding is None:
            return
        import pandas as pd  # slow to load, for data that need no preparation

        rows = self.recipe.rows
        names = self.recipe.data.layout.features or [str(k + 1) for k in range(encoding.width)]
        categories = {names[each.source]: len(each.categories) for each in encoding.columns if each.categories}
        missing = {name: int(count) for name, count in zip(names, pd.isna(rows).sum(axis=0), strict=True) if count}
        self.record |= {"categories": categories, "gaps_filled": missing}
        for title, counts in (("categories", categories), ("missing values filled", missing)):
            if counts:
                self.lines.append((title, ", ".join(f"{count:,} in {name}" for name, count in counts.items())))
        for name, count in categories.items():
            if is_mostly_distinct(count, len(rows)):
                message = f"Column {name} has {count:,} categories. If it is an id, a date or an amount, --drop it."
                warnings.warn(message, stacklevel=2)

    def add_search(self, values: dict[str, float], score: float | None) -> None:
        self.record |= {"tuned": values, "best_search_score": score}
        self.lines += [(f"tuned {name}", f"{value:.6g}") for name, value in values.items()]
        if score is not None:
            name = self.score_name if self.recipe.class_weight is None else f"weighted {self.score_name}"
            self.lines.append((f"best {name} in the search", f"{score:.4f} (optimistic: it chose the parameters)"))

    def add_training(self, predicted: Vector) -> None:
        score = score_of(self.recipe.task, self.recipe.data.y, predicted)
        self.record |= {"score": score, "recall": self._recall(self.recipe.data.y, predicted)}
        self.lines.append((f"{self.score_name} in training", f"{score:.4f}"))

    def add_cross_validation(self, score: float, predicted: Vector, y: Vector) -> None:
        self.record |= {"cv_score": score, "cv_recall": self._recall(y, predicted)}
        self.lines.append((f"{self.score_name}, cross-validated", f"{score:.4f} ({self.recipe.arguments.cv} folds)"))

    def text(self) -> str:
        tables = [Table("The model", (), self.lines)]
        recalls = {"recall in training": self.record["recall"], "recall, cross-validated": self.record["cv_recall"]}
        recalls = {title: by_class for title, by_class in recalls.items() if by_class}
        if recalls:
            rows = [[label, *(f"{each[label]:.4f}" for each in recalls.values())] for label in self.record["recall"]]
            tables.append(Table("Each class", ["class", *recalls], rows))
        return "\n\n".join(table.text() for table in tables)

    def _recall(self, y: Vector, predicted: Vector) -> dict[str, float] | None:
        """Return, for each class, the fraction of its rows that are predicted correctly. y may hold class indices."""
        if self.recipe.classes is None:
            return None
        y = np.ravel(y)
        _, class_indices, counts = np.unique(y, return_inverse=True, return_counts=True)
        recalls = np.bincount(class_indices, predicted == y) / counts
        return dict(zip(map(str, self.recipe.classes.tolist()), recalls.tolist(), strict=True))
