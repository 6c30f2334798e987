"""Scores as a table, as JSON and as a plot."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boxserve.models.errors import printable
from boxserve.models.evaluation.predictions import Predictions
from boxserve.models.evaluation.scoring import Score

# More than this cannot be told apart by colour.
_MOST_CURVES = 9


@dataclass(frozen=True)
class Result:
    predictions: Predictions
    scores: list[Score]  # The mean first.

    @property
    def title(self) -> str:
        return printable(f"{self.predictions.model.name} ({self.predictions.precision})")


def as_table(results: list[Result]) -> str:
    """A pair of columns for each model, and after the first their change from it."""
    lines = [
        f"{number}: {result.title}, {result.predictions.model.model_digest[:12]}, "
        f"{result.predictions.milliseconds:.1f} ms an image"
        for number, result in enumerate(results, 1)
    ]
    rows = [["class", "objects"]]
    rows += [[printable(score.name), str(score.objects)] for score in results[0].scores]
    for number, result in enumerate(results, 1):
        mark = f"{number}: " if len(results) > 1 else ""
        rows[0] += [f"{mark}mAP50-95", "mAP50", *["change"] * (number > 1)]
        for row, score, first in zip(rows[1:], result.scores, results[0].scores, strict=True):
            row += [f"{score.map50_95:.3f}", f"{score.map50:.3f}"]
            if number > 1:
                row.append(f"{score.map50_95 - first.map50_95:+.3f}")
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = [
        "  ".join([name.ljust(name_width), *map(str.rjust, rest, widths)]) for name, *rest in rows
    ]
    return "\n".join([*lines, "", *table])


def as_json(results: list[Result]) -> list[dict[str, Any]]:
    def numbers(score: Score) -> dict[str, Any]:
        return {"objects": score.objects, "map50_95": score.map50_95, "map50": score.map50}

    return [
        {
            "model": result.predictions.model.name,
            "model_digest": result.predictions.model.model_digest,
            "precision": result.predictions.precision,
            "milliseconds": result.predictions.milliseconds,
            **numbers(result.scores[0]),
            "classes": [{"name": score.name, **numbers(score)} for score in result.scores[1:]],
        }
        for result in results
    ]


def plot(results: list[Result], file: Path) -> None:
    """Precision against recall at an IoU of 0.5: each model, or one with its commonest classes."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.5, 5), layout="constrained")
    axes = figure.subplots()

    def draw(score: Score, label: str, **style: Any) -> None:
        curve = score.precision[0]
        # A dollar sign would start a formula, and a leading underscore hide the entry.
        text = f" {label}  {score.map50:.3f}".replace("$", r"\$")
        axes.plot(np.linspace(0, 1, len(curve)), curve, label=text, **style)

    if len(results) > 1:
        for result in results:
            draw(result.scores[0], result.title, linewidth=2)
    else:
        mean, *classes = results[0].scores
        draw(mean, results[0].title, color="black", linewidth=2.5, zorder=3)
        for score in sorted(classes, key=lambda each: -each.objects)[:_MOST_CURVES]:
            draw(score, printable(score.name), linewidth=1)
    axes.set(xlabel="Recall", ylabel="Precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", title="mAP50", frameon=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=150)
