"""Runs all the benchmarks with one command, and puts their figures into the manual."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
