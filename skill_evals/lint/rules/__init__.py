"""The lint rules. Each `find_*` function takes a `LintContext` and yields the problems that it finds."""
