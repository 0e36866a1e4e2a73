"""The tree of the commonest paths as boxes and lines in HTML, whose text wraps and prints."""

import html

from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.evaluation.comparison import amount
from rafa_jax._src.evaluation.paths import Node

_STYLE = """
.flow{font-size:.88rem;line-height:1.3;break-inside:avoid}.flow ul{list-style:none;margin:0 0 0 .9rem;padding:0}
.flow li{position:relative;padding:.3rem 0 0 1.8rem;border-left:1.5px solid #55606e}
.flow li:last-child{border-left-color:transparent}
.flow li::before{content:"";position:absolute;left:-1.5px;top:0;width:1.2rem;height:1.1rem;
border:solid #55606e;border-width:0 0 1.5px 1.5px}
.flow li::after{content:"";position:absolute;left:1rem;top:calc(1.1rem - 3px);border:4px solid transparent;
border-left:7px solid #55606e}
.flow p{margin:0;display:flex;flex-wrap:wrap;gap:.15rem .5rem;align-items:center;min-height:1.7rem}
.flow small{color:#55606e}
.flow .step{font-weight:500;padding:.2rem .6rem;border:1.5px solid #0072b2;overflow-wrap:anywhere}
.flow .answer{border-color:#007a59;border-radius:1rem}
"""
_NAMED_FEATURES = 15


def flowchart(root: Node) -> str:
    return f'<style>{_STYLE}</style><div class="flow">{_drawn(root)}</div>'


def _drawn(node: Node) -> str:
    parts = [("span", node["when"])] if node["when"] else []
    if node["buy"]:
        parts.append(('span class="step"', f"Buy {listed(node['buy'], _NAMED_FEATURES)}"))
    elif not node["ends"]:
        parts.append(('span class="step"', "Start"))
    note = f"{node['share']:.1%} of cases"
    if node["ends"]:
        parts.append(('span class="step answer"', f"Answer {node['answers']}"))
        note += f"; bill {amount(node['bill'])}"
    elif not node["branches"]:
        note += f"; their paths then part, for a mean bill of {amount(node['bill'])}"
    line = "".join(f"<{tag}>{html.escape(text)}</{tag.split()[0]}>" for tag, text in [*parts, ("small", note)])
    branches = list(map(_drawn, node["branches"]))
    if branches and node["others"] > 1e-9:
        branches.append(f"<p><small>Rarer paths: {node['others']:.1%} of cases</small></p>")
    return f"<p>{line}</p>" + ("<ul>" + "".join(f"<li>{branch}</li>" for branch in branches) + "</ul>") * bool(branches)
