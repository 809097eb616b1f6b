"""Speed and memory beside peers, as ratios from one run. See docs/performance.md."""
