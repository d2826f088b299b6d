"""Benchmarks of ogive against its peers, for Linux.

From the root of the repository:

    pip install -e ".[dask]" -r benchmarks/requirements.txt
    python -m benchmarks.race

The others are `mixed`, `smooths`, `horseshoe`, `groups`, `scale`, `after_fit`, `startup`, `partitioned`,
`validation`, `power` and `sweep`; each has `--help`. They print Markdown tables, and append raw results to
`benchmarks/out/NAME.jsonl` as they arrive.
"""
