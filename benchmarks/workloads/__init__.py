"""One module per op. Each has `WORKLOADS`, a list of `benchmarks.workload.Workload`."""
