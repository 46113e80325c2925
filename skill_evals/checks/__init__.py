"""The check types: their operands, their evidence requirements and their grading. This package performs no I/O."""
