"""Parts for a self-contained HTML report. Every piece of text is escaped."""

from rafa_jax._src.evaluation.figures import COLOURS, curve_figure, draw_curves, literal, panels
from rafa_jax._src.evaluation.metrics import auroc
from rafa_jax._src.evaluation.page import figure, heading, page, paragraph, table, text_table

__all__ = [
    "COLOURS",
    "auroc",
    "curve_figure",
    "draw_curves",
    "figure",
    "heading",
    "literal",
    "page",
    "panels",
    "paragraph",
    "table",
    "text_table",
]
