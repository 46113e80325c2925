"""The program that runs as the executor.

It runs inside the sandbox as the top-level package `program`, so it uses only relative imports and the standard
library. It starts once per trial, so it avoids modules that are slow to import, such as `typing` and `subprocess`.
"""
