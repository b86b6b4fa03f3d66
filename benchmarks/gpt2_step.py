"""A forward and backward step of one GPT-2 block and its head, beside eager PyTorch: `python benchmarks/gpt2_step.py`.

Run it with `AUTOTUNE_RECORD=shapes.csv`, then `autotune gemm --shapes shapes.csv`, then again for the tuned figure.
"""

import copy
import functools
import statistics

import torch
from torch import nn

import autotune.torch

WIDTH, HEADS, WORDS, SEQUENCES, TOKENS = 768, 12, 50257, 8, 1024


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_in = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.attention_out = nn.Linear(WIDTH, WIDTH)
        widening, narrowing = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), widening, nn.GELU("tanh"), narrowing)
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False))

    def forward(self, x: torch.Tensor, words: torch.Tensor) -> torch.Tensor:
        heads = self.attention_in(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        return nn.functional.cross_entropy(self.head(x + self.mlp(x)).flatten(0, 1), words.flatten())


def step(model: Model, x: torch.Tensor, words: torch.Tensor) -> tuple[float, float]:
    """The milliseconds, and the loss."""
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    model.zero_grad()
    start.record()
    loss = model(x, words)
    loss.backward()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop), loss.item()


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    for dtype, precision in [(torch.float16, "ieee"), (torch.float32, "split")]:
        torch.manual_seed(0)
        eager = Model().to("cuda", dtype)
        tuned = autotune.torch.swap_linears(copy.deepcopy(eager), precision=precision)
        x = torch.randn(SEQUENCES, TOKENS, WIDTH, device="cuda", dtype=dtype, requires_grad=True)
        run = functools.partial(step, x=x, words=torch.randint(WORDS, (SEQUENCES, TOKENS), device="cuda"))
        rounds = [(run(eager), run(tuned)) for _ in range(18)][3:]
        theirs, ours = (statistics.median(time for time, _ in side) for side in zip(*rounds, strict=True))
        (_, their_loss), (_, our_loss) = rounds[-1]
        print(f"{dtype} {precision}: eager {theirs:.2f} ms, ours {ours:.2f} ms, {theirs / ours:.2f}x;", end=" ")
        print(f"losses {their_loss:.7g} and {our_loss:.7g}")


if __name__ == "__main__":
    main()
