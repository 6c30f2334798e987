"""Turns the measurements into Markdown tables and an SVG chart."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from xml.sax.saxutils import escape

from tests.benchmarks.peers.measure import Series, agreement

OURS = "boxserve"
STAGES = {
    "decode_ms": "Decoding",
    "queue_ms": "Queue",
    "preprocess_ms": "Letterbox",
    "inference_ms": "Network",
    "postprocess_ms": "NMS and mapping back",
}


@dataclass
class Race:
    title: str
    results: dict[str, Series]
    reference: Series  # Whose boxes count as right.
    is_rate: bool = False

    @property
    def unit(self) -> str:
        return "requests a second" if self.is_rate else "ms"

    def ranked(self) -> list[tuple[str, Series]]:
        return sorted(self.results.items(), key=lambda item: item[1].median, reverse=self.is_rate)

    def lead(self, name: str) -> float:
        ratio = self.results[name].median / self.results[OURS].median
        return 1 / ratio if self.is_rate else ratio


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 200 else f"{value:.1f}"


def race_table(race: Race) -> str:
    header = ["Contender", f"Median, {race.unit}", "Quartiles", "boxserve's lead", "Peak MB"]
    rows = (
        [
            f"**{name}**" if name == OURS else name,
            number(series.median),
            " to ".join(map(number, series.quartiles)),
            "" if name == OURS else f"{race.lead(name):.2f}x",
            f"{series.peak_megabytes:,.0f}",
            f"{agreement(series, race.reference):.1%}",
        ]
        for name, series in race.ranked()
    )
    return f"### {race.title}\n\n{table([*header, 'Same boxes'], rows)}"


def stage_table(series: Series, operations: float, peak_gflops: float) -> str:
    """`operations` is the mean for one photo, were every convolution summed directly."""
    answers = [answer for _, answer in series.answers]
    times = {title: [a.stages[key] for a in answers] for key, title in STAGES.items()}
    times["gRPC and the Python client"] = [
        a.seconds * 1000 - sum(a.stages[key] for key in STAGES) for a in answers
    ]
    times["**All but the network**"] = [
        a.seconds * 1000 - a.stages["inference_ms"] for a in answers
    ]
    rows = ([title, f"{statistics.median(values):.2f}"] for title, values in times.items())
    gflops = operations / statistics.mean(times["Network"]) / 1e6
    return (
        f"### Where YOLOv8n's time goes\n\n{table(['Stage', 'Median, ms'], rows)}\n\n"
        f"Summed directly, the network is {operations / 1e9:.2f} GFLOP for the mean photo, so it "
        f"runs at the equivalent of {gflops:.0f} GFLOP/s.\nPyTorch's best product of large "
        f"matrices on this machine reaches {peak_gflops:.0f}."
    )


def chart(races: list[Race]) -> str:
    width, left, longest, step = 760, 220, 460, 22
    marks, y = [], 8
    for race in races:
        y += 26
        better = "more" if race.is_rate else "less"
        title = escape(f"{race.title} ({race.unit}; {better} is better)")
        marks.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        scale = longest / max(series.quartiles[1] for series in race.results.values())
        for name, series in race.ranked():
            y += step
            low, high = (left + value * scale for value in series.quartiles)
            colour = "#1f6feb" if name == OURS else "#afb8c1"
            marks += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<path d="M{left} {y - 4}h{series.median * scale:.1f}" stroke="{colour}" '
                'stroke-width="16"/>',
                f'<path d="M{low:.1f} {y - 4}H{high:.1f}" stroke="#24292f"/>',
                f'<text x="{high + 6:.1f}" y="{y}">{number(series.median)}</text>',
            ]
        y += 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {y + 10}" '
        'font-family="sans-serif" font-size="13" fill="#24292f">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(marks) + "\n</svg>\n"
    )
