"""Draws how many times faster Muster is than the best MPI, by size, as SVG."""

import math

WIDTH, HEIGHT = 760, 340
LEFT, RIGHT, TOP, BOTTOM = 60, 570, 50, 300
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]


def draw(title, labels, series):
    """`series` maps a name to one ratio for each label."""
    ratios = [ratio for line in series.values() for ratio in line]
    low = math.floor(math.log2(min(*ratios, 0.99)))
    high = math.ceil(math.log2(max(*ratios, 2)))

    def x(index):
        return LEFT + 20 + index * (RIGHT - LEFT - 40) / (len(labels) - 1)

    def y(ratio):
        return round(BOTTOM - (math.log2(ratio) - low) * (BOTTOM - TOP) / (high - low), 1)

    def text(at_x, at_y, words, anchor="start", colour="#222"):
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
        ' font-family="sans-serif" font-size="14">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, 26, title),
    ]
    for power in range(low, high + 1):
        level, colour = y(2**power), "#222" if power == 0 else "#ddd"
        parts.append(f'<path d="M{LEFT} {level}H{RIGHT}" stroke="{colour}"/>')
        parts.append(text(LEFT - 8, level + 5, f"{2**power:g}x", "end"))
    parts += [text(x(i), BOTTOM + 24, label, "middle") for i, label in enumerate(labels)]
    for row, ((name, line), colour) in enumerate(zip(series.items(), COLOURS, strict=False)):
        points = [(x(i), y(ratio)) for i, ratio in enumerate(line)]
        path = " ".join(f"{a},{b}" for a, b in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{a}" cy="{b}" r="4" fill="{colour}"/>' for a, b in points]
        parts.append(text(RIGHT + 20, TOP + 14 + 24 * row, name, colour=colour))
    return "\n".join([*parts, "</svg>\n"])
