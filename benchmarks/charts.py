"""What a report's charts cost as we draw them, and what Matplotlib would."""

import io
import time

import clickwise
from benchmarks.cases import simulated
from clickwise.evaluation.drawing import draw
from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.sections import Chart


def with_matplotlib(chart: Chart) -> None:
    """Bare points, with text left as text, which is its quickest way."""
    import matplotlib
    from matplotlib.figure import Figure

    axes = (figure := Figure(layout="constrained")).subplots()
    for series in chart.series:
        values = [y.value if isinstance(y, Estimate) else y for y in series.y]
        axes.plot(*((series.x, values) if chart.kind == "line" else (values, series.x)), "o")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(io.StringIO(), format="svg")


def main() -> None:
    log, start = simulated(50_000), time.perf_counter()
    report = clickwise.train(log).report
    assert report
    charts = [chart for section in report.sections for chart in section.charts]
    print(f"Training on {len(log):,} simulated rows: {time.perf_counter() - start:.2f} s. Its {len(charts)} charts:")
    for name, drawer in ("ours", draw), ("Matplotlib, import included", with_matplotlib):
        start = time.perf_counter()
        for chart in charts:
            drawer(chart)
        print(f"{name}: {time.perf_counter() - start:.3f} s")


if __name__ == "__main__":
    main()
