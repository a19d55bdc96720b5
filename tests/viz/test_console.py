"""Printing to a stream whose encoding lacks mathematical symbols, as redirected output on Windows can."""

import contextlib
import io

import pytest
from support.processes import run_python

import tinygrad_cnn as torch
from tinygrad_cnn import nn, viz


def print_with_encoding(encoding, function):
    """Return the output of `print(function())` on a strict stream with `encoding`."""
    with io.TextIOWrapper(io.BytesIO(), encoding, newline="\n") as stream, contextlib.redirect_stdout(stream):
        print(function(), flush=True)
        return stream.buffer.getvalue().decode(encoding)


def compute_loss():
    x = torch.ones(3, 4, requires_grad=True)
    return (x.sigmoid().sqrt() ** x).sum()


@pytest.mark.parametrize(
    "encoding, expected",
    [
        ("utf-8", ["3×4", "σ(1 - σ)", "b·aᵇ⁻¹", "√x"]),
        ("cp1252", ["3×4", "sigma(1 - sigma)", "b·a^(b-1)", "sqrt x"]),
        ("ascii", ["3x4", "sigma(1 - sigma)", "b*a^(b-1)", "sqrt x"]),
    ],
)
def test_trace_transliterates_only_the_unencodable_symbols(encoding, expected):
    output = print_with_encoding(encoding, lambda: viz.trace(compute_loss()))
    assert [text for text in expected if text not in output] == []


@pytest.mark.parametrize("select", [repr, list, lambda trace: trace[-1].rule, lambda trace: f"rule: {trace[-1].rule}"])
def test_parts_of_a_trace_print(select):
    assert "sigma(1 - sigma)" in print_with_encoding("cp1252", lambda: select(viz.trace(compute_loss())))


def test_page_keeps_its_symbols(tmp_path):
    print_with_encoding("ascii", lambda: viz.trace(compute_loss()).save(tmp_path / "trace.html"))
    assert "σ(1 - σ)" in (tmp_path / "trace.html").read_text(encoding="utf-8")


def test_graph_prints_and_is_saved_with_its_symbols(tmp_path):
    drawing = viz.graph(compute_loss())
    assert "-> values" in print_with_encoding("cp1252", lambda: drawing)
    assert "-> values" in print_with_encoding("cp1252", lambda: drawing.source)
    for name in ("graph.svg", "graph.dot"):
        print_with_encoding("ascii", lambda name=name: drawing.save(tmp_path / name))
        assert "→ values" in (tmp_path / name).read_text(encoding="utf-8")


def test_summary_escapes_a_layer_name():
    model = nn.Sequential()
    model.add_module("层", nn.Linear(2, 3))
    assert "\\u5c42" in print_with_encoding("cp1252", lambda: viz.summary(model, (2,)))


def test_printed_trace_needs_no_pygraphviz():
    program = """
import sys; sys.modules["pygraphviz"] = None
import tinygrad_cnn as torch
from tinygrad_cnn import viz
print(viz.trace(torch.ones(1, requires_grad=True).tanh()))
"""
    assert "running sum" in run_python("-c", program).stdout
