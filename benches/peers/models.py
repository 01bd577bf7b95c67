"""Runs published models eagerly and compiled, checks that they agree, and prints their times."""

import argparse
import copy
import re
import statistics
import time
from collections.abc import Callable
from typing import Any

import timm
import torch
import transformers

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "timm/resnet18.a1_in1k",
    "facebook/dinov2-small",
]
PRODUCTS = re.compile(r"aten::.*(convolution|mm|attention)|mkldnn::|mkl::")
# Relative to the largest magnitude.
TOLERANCE = 1e-4


def load(name: str) -> tuple[Any, Any]:
    """The model, and a batch for it."""
    if name.startswith("timm/"):
        return timm.create_model(f"hf_hub:{name}", pretrained=True), torch.randn(1, 3, 224, 224)
    model = transformers.AutoModel.from_pretrained(name)
    is_text = model.main_input_name == "input_ids"
    return model, torch.randint(1000, 5000, (4, 128)) if is_text else torch.randn(1, 3, 224, 224)


def first(result: Any) -> Any:
    return result if isinstance(result, torch.Tensor) else result[0]


def check(what: str, found: list[Any], expected: list[Any]) -> None:
    pairs = [(a, b) for a, b in zip(found, expected, strict=True) if b is not None]
    error = max((a - b).abs().max() for a, b in pairs) / max(b.abs().max() for _, b in pairs)
    print(f"  {what}: relative difference {error:.1e}")
    if not error <= TOLERANCE:
        raise SystemExit(f"the {what} disagree")


def gradients(model: Any, x: Any, backend: str | None) -> list[Any]:
    model = copy.deepcopy(model).train()
    # Dropout draws the same numbers on both sides.
    torch.manual_seed(0)
    y = first((torch.compile(model, backend=backend) if backend else model)(x))
    (y * torch.linspace(-1, 2, y.numel()).view(y.shape)).sum().backward()
    return [parameter.grad for parameter in model.parameters()]


def milliseconds(run: Callable[[Any], Any], x: Any) -> float:
    start = time.perf_counter()
    run(x)
    return 1e3 * (time.perf_counter() - start)


def outside_products(run: Callable[[Any], Any], x: Any) -> float:
    with torch.profiler.profile() as profile:
        whole = milliseconds(run, x)
    products = sum(
        event.self_cpu_time_total for event in profile.events() if PRODUCTS.match(event.name)
    )
    return float(whole - products / 1e3)


def measure(model: Any, x: Any, backends: list[str], rounds: int) -> None:
    runs = {"eager": model} | {name: torch.compile(model, backend=name) for name in backends}
    firsts = {name: milliseconds(run, x) for name, run in runs.items()}
    check("outputs", [first(runs["oplane"](x))], [first(model(x))])
    wholes = [{name: milliseconds(run, x) for name, run in runs.items()} for _ in range(rounds)]
    rests = [{name: outside_products(run, x) for name, run in runs.items()} for _ in range(9)]
    for name in runs:
        whole, rest = (statistics.median(row[name] for row in rows) for rows in (wholes, rests))
        print(
            f"  {name:<9}{whole:7.1f} ms, {rest:5.1f} outside products;"
            f" first result after {firsts[name] / 1e3:.1f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names on the model hub")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--inductor", action="store_true", help="needs a C++ compiler")
    parser.add_argument("--train", action="store_true", help="also checks a step's gradients")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    for name in arguments.models:
        torch.compiler.reset()
        torch.manual_seed(0)
        model, x = load(name)
        print(name)
        with torch.no_grad():
            measure(
                model.eval(), x, ["oplane"] + ["inductor"] * arguments.inductor, arguments.rounds
            )
        if arguments.train:
            check("gradients", gradients(model, x, "oplane"), gradients(model, x, None))


if __name__ == "__main__":
    main()
