"""A user's own kernel: a Python file that declares a template, its parameters, its arrays and a reference."""
