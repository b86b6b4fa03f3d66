"""Whole models beside PyTorch: `python benchmarks/models.py`. It needs transformers, and uses random weights.

A row is one model, size and mode, such as `compiled-bert-large`. Every row has its own process. Up to ten build and
compile at once; then, while the others wait, each in turn times its sides in alternation. A row that
is named in full may have a number of tokens as its size, such as `eager-llama-700`.

    eager     wall time after `swap_linears`
    compiled  the backend against the faster of eager and Inductor's default, all in CUDA graphs
    token     the same for Llama at one token
    train     a compiled forward and backward pass, the same way
    split     compiled float32 with `split`, against Inductor without TF32
    int4      compiled after `quantize`, in groups of 128, against Inductor in bfloat16, both in CUDA graphs
    float8    the same with float8 weights and activations
    head      GPT-2 with its head of 50,257 words, which is outside every mean
    compile   the backend's extra compile time with empty caches, and in a new process with full ones
"""

import argparse
import collections
import contextlib
import copy
import fnmatch
import itertools
import json
import math
import multiprocessing.connection
import os
import re
import statistics
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FOUR = ("bert", "gpt2", "vit", "llama")
AT_ONCE = 10  # rows, whose models must fit the card together
ROWS = [
    *(f"{mode}-{model}-{size}" for mode in ("eager", "compiled") for model in FOUR for size in ("small", "large")),
    "token-llama-one",
    *(f"train-{model}-{size}" for model in ("bert", "gpt2") for size in ("small", "large")),
    *(f"split-{model}-large" for model in FOUR),
    "int4-llama-one",
    "float8-llama-medium",
    "head-gpt2-large",
    *(f"compile-{model}-large" for model in FOUR),
]
BATCHES = {
    "one": (1, 1),
    "small": (1, 128),
    "medium": (8, 512),
    "large": (16, 512),
}  # sequences, and the tokens of each
IMAGES = {"small": 1, "large": 42}
SEQUENCE_TOKENS, IMAGE_TOKENS = 100, 197  # for a size that is a number of tokens
TINY = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
LLAMA_3_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
VENDOR_OPERATORS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::_addmm_activation"}
QUANTIZED = {"int4": {}, "float8": {"activations": "float8"}}
TOLERANCES = {"split": 1e-4, "float8": 0.2, None: 0.05}  # of the difference's norm over the result's, by mode


def build(name, options):
    """Gives the row's model and its input, both made on the device."""
    import torch
    import transformers as hf

    mode, family, size = name.split("-")
    tiny = TINY if options.tiny else {}
    words = {"vocab_size": 67, "bos_token_id": 0, "eos_token_id": 0} if tiny else {}
    llama = tiny or LLAMA_3_8B | {"num_hidden_layers": 4, "vocab_size": 128256}
    config = {
        "bert": lambda: hf.BertConfig(**tiny, **words),
        "gpt2": lambda: hf.GPT2Config(**tiny, **words, use_cache=False),
        "vit": lambda: hf.ViTConfig(**tiny, image_size=32 if tiny else 224),
        "llama": lambda: hf.LlamaConfig(**llama, **words, use_cache=False),
    }[family]()
    dtype = torch.float32 if mode == "split" else torch.bfloat16
    torch.manual_seed(0)
    with torch.device(options.device):
        model = (hf.AutoModelForCausalLM if mode == "head" else hf.AutoModel).from_config(config, dtype=dtype)
        if family == "vit":
            images = IMAGES.get(size) or math.ceil(int(size) / IMAGE_TOKENS)
            x = torch.randn(2 if tiny else images, 3, config.image_size, config.image_size, dtype=dtype)
        else:
            batch = BATCHES.get(size) or (math.ceil(int(size) / SEQUENCE_TOKENS), SEQUENCE_TOKENS)
            x = torch.randint(config.vocab_size, [min(side, 8) if tiny else side for side in batch])
    return model.train(mode == "train"), x


def sharing_weights(model):
    return copy.deepcopy(model, {id(tensor): tensor for tensor in [*model.parameters(), *model.buffers()]})


def quantized(model, mode):
    """Gives a quantized copy. The model's own weights take the same values, so that the results can be compared."""
    import torch

    import autotune.torch

    autotune.torch.quantize(other := copy.deepcopy(model), mode, **QUANTIZED[mode])
    for layer, rounded in zip(model.modules(), other.modules(), strict=True):
        if isinstance(layer, torch.nn.Linear):
            layer.weight.data.copy_(rounded.dequantized())
    return other


def stepper(forward, model, x):
    """Gives a function that runs one step and gives its results: the output, or in training the gradients."""
    import torch

    if not model.training:
        return torch.no_grad()(lambda: [forward(x)[0]])
    parameters = list(model.parameters())
    upstream = torch.randn(*x.shape, model.config.hidden_size, device=x.device, dtype=model.dtype)
    return lambda: [
        g for g in torch.autograd.grad(forward(x)[0], parameters, upstream, allow_unused=True) if g is not None
    ]


def prepare(name, options):
    """Gives the step of each side, after its first run. Ours is last."""
    import torch

    import autotune.torch

    if options.device == "cuda":  # A graph cannot be captured on the default stream.
        torch.cuda.set_stream(torch.cuda.Stream())
    model, x = build(name, options)
    if name.startswith("eager"):
        forwards = {"eager": model, "autotune": autotune.torch.swap_linears(sharing_weights(model))}
    elif (mode := name.partition("-")[0]) in QUANTIZED:
        forwards = {
            "inductor": torch.compile(model),
            "autotune": torch.compile(quantized(model, mode), backend=autotune.torch.backend()),
        }
    else:
        backend = autotune.torch.backend(precision="split" if name.startswith("split") else None)
        forwards = {"eager": model, "inductor": torch.compile(model), "autotune": torch.compile(model, backend=backend)}
    if name.startswith("split"):
        del forwards["eager"]
    steps = {}
    for side, forward in forwards.items():
        torch.manual_seed(1)
        steps[side] = stepper(forward, model, x)
        steps[side]()
        release(options)
    return steps


def release(options):
    """Waits for the device, and gives the memory that PyTorch has cached back to the other rows."""
    import torch

    if options.device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def captured(step):
    import torch

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
        step()
    return graph.replay


def in_turns(steps, options):
    """Gives the wall seconds of one step, for each side and round."""
    import torch

    wait = torch.cuda.synchronize if options.device == "cuda" else lambda: None

    def seconds(step, repeats):
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        wait()
        return (time.perf_counter() - start) / repeats

    a_round = [sum(seconds(step, 1) for step in steps.values()) for _ in range(2)][-1]
    rounds = max(3, min(24, int(options.seconds / a_round)))
    repeats = max(1, int(options.seconds / a_round / rounds))
    sides, times = collections.deque(steps), {side: [] for side in steps}
    for _ in range(rounds):
        for side in sides:
            times[side].append(seconds(steps[side], repeats))
        sides.rotate()
    return times


def difference(steps):
    """Ours against the last of PyTorch's sides. Under one seed, Inductor draws the same dropout masks for both."""
    import torch

    results = []
    for step in list(steps.values())[-2:]:
        torch.manual_seed(2)
        results.append(step())
    errors = [(ours - theirs).norm(dtype=torch.float32) for theirs, ours in zip(*results, strict=True)]
    return float(torch.stack(errors).norm() / torch.stack([x.norm(dtype=torch.float32) for x in results[0]]).norm())


def peak_bytes(step):
    import torch

    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated()


def profiled(step):
    import torch

    with torch.profiler.profile() as profile:
        step()
        torch.cuda.synchronize()
    return profile


def kernel_times(profile):
    """Gives each kernel's launches and microseconds, and the microseconds of PyTorch's own products."""
    import torch

    events = profile.key_averages()
    on_device = [e for e in events if e.device_type == torch.autograd.DeviceType.CUDA and not e.is_user_annotation]
    kernels = {e.key: (e.count, e.device_time_total) for e in sorted(on_device, key=lambda e: -e.device_time_total)}
    return kernels, sum(e.self_device_time_total for e in events if e.key in VENDOR_OPERATORS)


def our_kernels():
    """The names of the kernels that autotune has loaded in this process."""
    from autotune.backends.discovery import open_device, select

    return set(re.findall(r"^(\w+)\($", "\n".join(open_device(select("cuda:0"))._modules), re.MULTILINE))


def timings(mode, steps, options):
    row, cuda = {"difference": difference(steps)}, options.device == "cuda"
    row["agrees"] = row["difference"] <= TOLERANCES.get(mode, TOLERANCES[None])
    if cuda:
        theirs, ours = map(peak_bytes, list(steps.values())[-2:])
        row["extra_memory"] = ours / theirs - 1
    times = in_turns({s: captured(step) for s, step in steps.items()} if cuda and mode != "eager" else steps, options)
    row["seconds"] = {side: statistics.median(each) for side, each in times.items()}
    row["against"] = min(list(steps)[:-1], key=row["seconds"].get)
    row["gain"] = statistics.median(a / b for a, b in zip(times[row["against"]], times["autotune"], strict=True))
    return row


def shares(steps, options, turn):
    """The profiler slows later launches, so this comes after the timings."""
    profiled(lambda: None)  # It takes seconds to start, for which no other row need wait.
    with turn():
        profiles = {side: profiled(steps[side]) for side in list(steps)[-2 if options.profile else -1 :]}
        release(options)
    times, names = {side: kernel_times(profile) for side, profile in profiles.items()}, our_kernels()
    kernels, vendor = times["autotune"]
    ours = sum(microseconds for kernel, (_, microseconds) in kernels.items() if kernel in names)
    row = {"share": ours / (ours + vendor)} if ours + vendor else {}
    return row | ({"kernels": {side: kernels for side, (kernels, _) in times.items()}} if options.profile else {})


def measure(name, options, turn):
    """Yields parts of the row. Within `turn`, no other row uses the device."""
    import autotune.torch

    steps = prepare(name, options)
    with turn():
        row = timings(name.partition("-")[0], steps, options)
        release(options)
    yield row | {"report": str(autotune.torch.report())}
    if options.device == "cuda":
        yield shares(steps, options, turn)


def first_call_seconds(name, side, folder, options):
    """Compiles and runs the model once, with every cache in `folder`."""
    os.environ.update({x: f"{folder}/{x}" for x in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "AUTOTUNE_CACHE")})
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    import torch

    model, x = build(name, options)
    release(options)
    start = time.perf_counter()
    if side == "autotune":
        import autotune.torch
    stepper(torch.compile(model, backend=autotune.torch.backend() if side == "autotune" else side), model, x)()
    release(options)
    return time.perf_counter() - start


def compile_times(name, options):
    """The two sides compile at the same time, so that they meet the same load."""
    sides, row = ("inductor", "autotune"), {}
    with tempfile.TemporaryDirectory() as folder:
        for state in ("cold", "warm"):
            with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
                jobs = {
                    side: pool.submit(first_call_seconds, name, side, f"{folder}/{side}", options) for side in sides
                }
                row[state] = {side: job.result() for side, job in jobs.items()}
    return row


def run_row(name, options, pipe):
    """Sends "ask" for a turn, "done" after it, and at last the row."""

    @contextlib.contextmanager
    def turn():
        pipe.send("ask")
        pipe.recv()
        yield
        pipe.send("done")

    row = {}
    try:
        for part in [compile_times(name, options)] if name.startswith("compile-") else measure(name, options, turn):
            row |= part
    except Exception:
        row["error"] = traceback.format_exc()
    pipe.send(row)
    pipe.poll(None)  # It waits for the pipe to close, since ending now would disturb the row whose turn it is.


def show(name, row):
    if "cold" in row:
        extra = (f"{state} {t['autotune'] - t['inductor']:+.1f} s on {t['inductor']:.1f} s" for state, t in row.items())
        print(f"{name}: {', '.join(extra)}")
    if "gain" in row:
        words = [f"{row['gain']:.3f}x {row['against']}", *(f"{s} {t * 1e3:.3f} ms" for s, t in row["seconds"].items())]
        optional = {"share": "{:.0%} of product time ours", "extra_memory": "memory {:+.1%}"}
        words += [form.format(row[key]) for key, form in optional.items() if key in row]
        words.append(f"difference {row['difference']:.1e}" + ("" if row["agrees"] else " IS TOO LARGE"))
        print(f"{name}: {', '.join(words)}", *(f"    {line}" for line in row["report"].splitlines()), sep="\n")
        for side, kernels in row.get("kernels", {}).items():
            print(f"  {side}: {sum(microseconds for _, microseconds in kernels.values()):.0f} µs in kernels")
            for kernel, (count, microseconds) in list(kernels.items())[:12]:
                print(f"  {microseconds:10.1f} µs {count:4} × {kernel[:90]}")
    if "error" in row:
        print(f"{name}: failed\n{row['error']}")
    sys.stdout.flush()


def summarize(rows):
    for mode in ("eager", "compiled", "token", "train-bert", "train-gpt2", "split"):
        if gains := {name: row["gain"] for name, row in rows.items() if name.startswith(f"{mode}-") and "gain" in row}:
            mean, worst = statistics.geometric_mean(gains.values()), min(gains, key=gains.get)
            print(f"{mode}: {mean:.3f}x over {len(gains)} rows; the worst is {worst}, {gains[worst]:.3f}x")


def run_rows(names, options):
    """Yields each row's name and result as it ends. Turns begin once every row has asked for one, or has ended."""
    context, start = multiprocessing.get_context("spawn"), time.monotonic()
    running, processes = {}, {}
    for name in names:
        pipe, its_end = context.Pipe()
        running[pipe], processes[pipe] = name, context.Process(target=run_row, args=(name, options, its_end))
        processes[pipe].start()
        its_end.close()
    preparing, asking, holder = set(running), [], None
    try:
        while running:
            for pipe in multiprocessing.connection.wait(running, timeout=1):
                try:
                    message = pipe.recv()
                except EOFError:
                    message = {"error": "its process was stopped at --compile-limit, or crashed"}
                if pipe in preparing:
                    preparing.remove(pipe)
                    print(f"({running[pipe]} took {time.monotonic() - start:.0f} s to prepare)", flush=True)
                holder = None if pipe is holder else holder
                if message == "ask":  # A row that has been timed goes first, so that it is printed soon.
                    asking.insert(len(asking) if preparing else 0, pipe)
                elif message != "done":
                    yield running.pop(pipe), message
            if time.monotonic() - start > options.compile_limit:
                for pipe in preparing:
                    processes[pipe].kill()
            asking = [pipe for pipe in asking if pipe in running]
            if asking and not preparing and not holder:
                (holder := asking.pop(0)).send("go")
    finally:
        for pipe in processes:
            pipe.close()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["*"], help="patterns such as 'eager-*' or '*-bert-*'")
    parser.add_argument("--skip", nargs="+", default=[], metavar="PATTERN", help="rows to leave out")
    parser.add_argument("--seconds", type=float, default=0.6, help="of timing for each row")
    parser.add_argument("--compile-limit", type=float, default=900, help="seconds after which unready rows are dropped")
    parser.add_argument("--json", type=Path, help="a file for the results, rewritten after each row")
    parser.add_argument("--profile", action="store_true", help="list the kernels of both sides")
    parser.add_argument("--tiny", action="store_true", help="tiny models on the CPU, which only test this script")
    options = parser.parse_args(arguments)
    options.device = "cpu" if options.tiny else "cuda"
    known = ROWS + [name for name in options.rows if re.fullmatch(rf"\w+-({'|'.join(FOUR)})-[1-9]\d*", name)]
    chosen = dict.fromkeys(name for pattern in options.rows for name in fnmatch.filter(known, pattern))
    names = [name for name in chosen if not any(fnmatch.fnmatch(name, pattern) for pattern in options.skip)]
    if not names:
        parser.error(f"no row matches; the rows are {' '.join(ROWS)}")
    count = math.ceil(len(names) / AT_ONCE)
    batches, rows = [names[first::count] for first in range(count)], {}  # Each has a share of the large rows.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(1, os.cpu_count() // len(batches[0]))))
    for name, row in itertools.chain.from_iterable(run_rows(batch, options) for batch in batches):
        show(name, rows.setdefault(name, row))
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    summarize(rows)
    return int(any("error" in row or not row.get("agrees", True) for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
