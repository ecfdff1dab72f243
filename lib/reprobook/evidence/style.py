"""The one plot style of the book, for matplotlib and seaborn."""

# Okabe and Ito's palette, whose colours stay distinct under the common kinds of colour blindness.
COLORS = {
    "blue": "#0072B2",
    "orange": "#E69F00",
    "green": "#009E73",
    "red": "#D55E00",
    "purple": "#CC79A7",
    "sky": "#56B4E9",
    "grey": "#7F7F7F",
    "black": "#000000",
    "yellow": "#F0E442",
}


def use_style() -> None:
    import seaborn as sns

    sns.set_theme(
        context="paper",
        style="ticks",
        palette=list(COLORS.values()),
        font="DejaVu Sans",  # ships with matplotlib, so figures look alike everywhere
        font_scale=1.1,
        rc={
            "axes.spines.right": False,
            "axes.spines.top": False,
            "figure.constrained_layout.use": True,
            "figure.constrained_layout.wspace": 0.05,
            "figure.figsize": (7.5, 3.6),
            "grid.color": "#E5E5E5",
            "image.cmap": "viridis",
            "legend.frameon": False,
            "lines.linewidth": 1.7,
            "savefig.dpi": 125,
        },
    )
