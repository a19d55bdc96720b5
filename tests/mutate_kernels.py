"""Mutate each compiled function in three ways, and report the mutants that no test detects.

    python tests/mutate_kernels.py [NAME OF A FILE OR FUNCTION ...]

The mutations are a flipped sign, a dropped term and a shifted index, each at a random expression. SEED=2 picks others.
They are made in a temporary copy, with bounds checks. Only the mutated kernel is recompiled, and only its tests run.
"""

import ast
import collections
import contextlib
import copy
import io
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SEED = os.environ.get("SEED", "")
THREAD_POOL = ("*", "test_every_job or test_workers or test_failing_job")
DENSE = ("*[es]_[0-9]*", "test_gemm.py or test_depthwise or test_convolution_in")
SPARSE = ("*SparseTile*", "test_sparse_gradients and not chosen")
CONVOLUTION = ("convolve_blocks_*", "test_depthwise or (test_convolution and not test_sparse and not test_non_finite)")
THRESHOLD = ("_apply_threshold*", "test_relu")
SUMS = "test_normalization.py or test_reduction.py"
# For each compiled function or whole module: the cache files that contain its code, and the tests that cover it.
TARGETS = {
    "activation._apply_threshold": THRESHOLD,
    "activation._softmax_rows": ("_softmax_rows*", "test_softmax"),
    "batch_blocking": CONVOLUTION,
    "dropout": ("_fill_mask*", "test_dropout.py"),
    "functions.exp": ("apply_formula*", "test_exp_is_accurate"),
    "functions.tanh": ("apply_formula*", "test_tanh_is_accurate"),
    "layout._copy_rows": ("_copy_rows*", "test_large_assignments"),
    "layout._transpose_tiles": ("_transpose_tiles*", "test_copy or test_convolution_in"),
    "matmul.compute_dots": ("compute_dots*", "test_gemm.py"),
    "matmul.multiply_matrices": DENSE,
    "microkernel": DENSE,
    "normalization._compute_backward_coefficients": ("_compute_backward*", "test_normalization.py"),
    "normalization._compute_forward_coefficients": ("_compute_forward*", "test_normalization.py"),
    "normalization._update_statistics": ("_update_statistics*", "test_normalization.py"),
    "normalization": ("_transform_rows*", "test_normalization.py"),
    "pooling._find_maxima": ("_find_maxima*", "test_pooling.py"),
    "pooling._scatter_grad": ("_scatter_grad*", "test_pooling.py"),
    "reduction._sum_columns": ("_sum_columns*", SUMS),
    "reduction._sum_rows": ("_sum_rows*", SUMS),
    "reduction": ("_finish_sum*", SUMS),
    "simd.fill_zeros": ("_scatter_grad*", "test_pooling.py"),
    "simd": THRESHOLD,
    "sparse_matmul": ("_multiply_images*", "test_sparse_matmul.py"),
    "sparse_microkernel": SPARSE,
    "thread_pool.get_aligned_job_range": THRESHOLD,
    "thread_pool.get_job_range": ("_softmax_rows*", "test_softmax"),
    "thread_pool": THREAD_POOL,
    "tracing": ("apply_formula*", "test_formulas_run_in_the_kernel"),
}
OPPOSITES = [(ast.Add, ast.Sub), (ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.Eq, ast.NotEq)]
OPPOSITE = dict(OPPOSITES) | {b: a for a, b in OPPOSITES}
# Functions whose second argument is an index or a count.
INDEXED_CALLS = {"load", "store", "load_sequential", "store_sequential", "get_job_range", "range", "_atomic_add"}
OUTCOMES = {0: "survived", 1: "failed a test", 70: "went out of bounds", 71: "did not compile"}


def find_compiled_functions(tree):
    """Yield each function that Numba compiles, except `_launch`, and the node of `tree` that contains its source."""
    launched = {call.args[0] for call in ast.walk(tree) if getattr(getattr(call, "func", 0), "id", 0) == "kernel"}
    jit_decorators = {"kernel", "jit_inline", "jit_cached"}
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name, decorator_list=decorators) if not name.startswith("_launch"):
                is_launched = (
                    name in map(ast.unparse, launched) and node.col_offset == 4 and "job" in ast.unparse(node.args)
                )
                if is_launched or jit_decorators & set(map(ast.unparse, decorators)):
                    yield node, node
            case ast.Assign([ast.Name("_KERNEL_TEMPLATE")], template):  # its placeholders happen to be valid Python
                yield ast.parse(template.value.replace("{arguments}", "*arguments")).body[0], template


def generate_mutations(node):
    """Yield (kind, replacement) for each mutation that applies to the expression `node`."""

    def add_one(index):
        return ast.BinOp(index, ast.Add(), ast.Constant(1))

    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
            yield from [("sign", ast.BinOp(left, OPPOSITE[type(op)](), right)), ("term", left)]
        case ast.Compare(left, [op], right) if type(op) in OPPOSITE:
            yield "sign", ast.Compare(left, [OPPOSITE[type(op)]()], right)
        case ast.BinOp(left, ast.Mult() | ast.BitAnd() | ast.BitOr()) | ast.Call(ast.Name("fma"), [_, _, left]):
            yield "term", left
        case ast.IfExp(_, body):
            yield "term", body
        case ast.Call(name, [first, index, *rest]) if ast.unparse(name).removeprefix("simd.") in INDEXED_CALLS:
            yield "index", ast.Call(name, [first, add_one(index), *rest], [])
        case ast.Subscript(array, index, context) if not isinstance(index, (ast.Slice, ast.Tuple)):
            if isinstance(index, (ast.Name, ast.Constant)):
                yield "index", ast.Subscript(array, add_one(index), context)
        case ast.Attribute(ast.Name("job" | "gemm_job" | "settings")):
            yield "index", add_one(node)


def generate_mutants(tree, function, source_node):
    """Yield each mutant's description and source. The kinds of mutation alternate, each in random order."""
    mutations = [
        (node, *replacement)
        for line in function.body
        for node in ast.walk(line)
        for replacement in generate_mutations(node)
    ]
    random.Random(function.name + SEED).shuffle(mutations)
    ranks = [
        sum(kind == other for _, other, _ in mutations[:position]) for position, (_, kind, _) in enumerate(mutations)
    ]
    for _, (node, _, replacement) in sorted(zip(ranks, mutations), key=lambda pair: pair[0]):
        mutated = copy.deepcopy(function, {id(node): replacement})
        if source_node is not function:
            mutated = ast.Constant(ast.unparse(mutated).replace("*arguments", "{arguments}"))
        description = f"line {node.lineno}  {ast.unparse(node)}  ->  {ast.unparse(replacement)}"
        yield description, ast.unparse(copy.deepcopy(tree, {id(source_node): mutated}))


def run_tests(directory, tests):
    os.chdir(directory)
    sys.path.insert(0, str(directory))
    with contextlib.redirect_stdout(io.StringIO()) as report, contextlib.redirect_stderr(io.StringIO()):
        code = pytest.main(
            ["-x", "--tb=line", "--assert=plain", "-p", "no:faulthandler", "tests/backends/cpu", "-k", tests]
        )
    (directory / "report").write_text(text := report.getvalue(), encoding="utf-8")
    os._exit(code and (71 if "TypingError" in text else 70 if "out of bounds" in text else 1))


def get_outcome(directory, tests, timeout):
    # Forking avoids initializing Numba for each mutant.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    process = context.Process(target=run_tests, args=(directory, tests))
    process.start()
    process.join(timeout)
    process.kill()
    process.join()
    return OUTCOMES.get(process.exitcode, "crashed or hung")


def prepare_copy(directory):
    for name in ("tinygrad_cnn", "tests"):
        shutil.copytree(ROOT / name, directory / name)
    shutil.copy(ROOT / "pyproject.toml", directory)
    additions = {
        "tinygrad_cnn/backends/cpu/jit.py": f"_get_cache_directory = lambda: Path({str(directory / 'cache')!r})",
        "tests/conftest.py": "settings.register_profile('quick', settings.default, phases=['generate'], database=None)"
        "\nsettings.load_profile('quick')",
    }
    for name, lines in additions.items():
        with open(directory / name, "a", encoding="utf-8") as file:
            print(lines, file=file)
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_OPT="0", OMP_NUM_THREADS="2", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    import hypothesis  # noqa: F401
    import numba  # imported here, since it reads those variables once

    numba.njit(lambda: 0)()


def mutate_function(directory, path, tree, function, source_node):
    """Return the outcomes of the first three mutants that compile."""
    name, cache, baseline_cache = f"{path.stem}.{function.name}", directory / "cache", directory / "sound"
    cache_pattern, tests = target = TARGETS.get(name) or TARGETS[path.stem]
    original, outcomes = path.read_bytes(), []
    assert get_outcome(directory, tests, 600) == "survived", (directory / "report").read_text(encoding="utf-8")
    original_stat = path.stat()
    cache.rename(baseline_cache)
    for description, source in generate_mutants(tree, function, source_node):
        shutil.copytree(baseline_cache, cache, ignore=shutil.ignore_patterns(f"{cache_pattern}.nb?"))
        path.write_text(source, encoding="utf-8")
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
        result = get_outcome(directory, tests, 20 if target is THREAD_POOL else 300)
        shutil.rmtree(cache)
        print(f"{result:20}{name}, {description}", flush=True)
        outcomes += [result] * (result != "did not compile")
        if len(outcomes) == 3:
            break
    path.write_bytes(original)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    baseline_cache.rename(cache)
    return outcomes


def main(*names):
    outcome_counts, function_count = collections.Counter(), 0
    with tempfile.TemporaryDirectory() as temporary:
        prepare_copy(directory := Path(temporary))
        for path in sorted(directory.glob("tinygrad_cnn/backends/cpu/**/*.py")):
            tree = ast.parse(path.read_text(encoding="utf-8"))
            for function, source_node in find_compiled_functions(tree):
                if not names or {path.stem, function.name} & set(names):
                    function_count += 1
                    outcome_counts.update(mutate_function(directory, path, tree, function, source_node))
    print(
        f"{function_count} functions, {outcome_counts.total()} mutants:",
        ", ".join(f"{n} {outcome}" for outcome, n in outcome_counts.items()),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
