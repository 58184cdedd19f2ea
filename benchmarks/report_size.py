"""Times `raybow report` on a metrics file of a million rows, made of a short run's.

Usage: python benchmarks/report_size.py
"""

import json
import random

from runs import Run, train

ROWS = 1_000_000

if __name__ == "__main__":
    with train("cartpole --inline --steps 4000") as run:
        run.wait()
        training, evaluation = run.metrics("train")[0], run.metrics("eval")[0]
        file = run.directory / "metrics.jsonl"
        with file.open("w") as lines:
            for number in range(1, ROWS + 1):
                row = evaluation if number % 10 == 0 else training
                noisy = {key: x * random.uniform(0.5, 1.5) for key, x in row.items() if isinstance(x, float)}
                counts = {key: number * row[key] for key in ("seconds", "env_steps", "inserted", "sampled")}
                lines.write(json.dumps(row | noisy | counts) + "\n")
        seconds = Run(run.directory, f"report {run.directory}").wait()
        page = (run.directory / "report.html").stat().st_size
        print(
            f"{file.stat().st_size / 1e6:.0f} MB of metrics: a page of {page / 1e6:.2f} MB in {seconds:.1f} s"
        )
