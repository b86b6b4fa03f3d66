"""A kernel of your own. `autotune kernel square.py` tunes it, and `autotune.load("square.py", n)(x)` runs it."""

size = {"n": 1_000_000}
parameters = {"threads": [256, 64, 128, 512], "each": [1, 2, 4, 8]}
template = """
{% for turn in range(each) %} {
  const int64 i = ((int64)BLOCK * {{ each }} + {{ turn }}) * {{ threads }} + THREAD;
  if (i < n) out[i] = x[i] * x[i];
} {% endfor %}
"""


def inputs(n):
    return {"x": n}


def outputs(n):
    return {"out": n}


def launch(n, threads, each):
    return -(-n // (threads * each)), threads


def reference(x):
    return x * x
