"""Prints deploy/grafana/dinoherd.json. Run it with `make docs`."""

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode, DataSourceRef
from grafana_foundation_sdk.models.dashboard import Dashboard, DashboardCursorSync, VariableRefresh

DATASOURCE = DataSourceRef(type_val="prometheus", uid="${source}")
# Chunks and reports arrive in bursts, so one row of a slow run can have no steps, or over 100% of its time in a stage.
SMOOTHED_METRICS = ("steps_per_second", "samples_per_second", "time_ratio")


def format_query(metric: str, extra_labels: str = "", group_labels: str = "run") -> str:
    """The aggregation keeps a run on one line when it resumes on another port or pod."""
    series = f'dinoherd_{metric}{{run=~"$run"{extra_labels}}}'
    if metric in SMOOTHED_METRICS:
        series = f"avg_over_time({series}[30s])"
    return f"max by ({group_labels}) ({series})"


def configure_panel[T: (stat.Panel, timeseries.Panel)](
    panel: T, title: str, unit: str, queries_by_legend: dict[str, str]
) -> T:
    panel = panel.title(title).unit(unit).datasource(DATASOURCE)
    for ref_id, (legend, query) in zip("ABCD", queries_by_legend.items(), strict=False):
        legend_format = ("{{run}} " + legend.replace("_", " ")).strip()
        panel = panel.with_target(prometheus.Dataquery().ref_id(ref_id).expr(query).legend_format(legend_format))
    return panel


def build_stat(title: str, metric: str) -> stat.Panel:
    panel = configure_panel(stat.Panel(), title, "short", {"": format_query(metric)})
    return panel.color_mode(BigValueColorMode.NONE).span(4).height(4)


def build_chart(title: str, unit: str, **metrics_by_legend: str) -> timeseries.Panel:
    queries = {legend: format_query(metric) for legend, metric in metrics_by_legend.items()}
    return configure_panel(timeseries.Panel(), title, unit, queries).fill_opacity(8).span(6).height(7)


def build_gpu_chart(title: str, unit: str, **metrics_by_legend: str) -> timeseries.Panel:
    return build_chart(title, unit, **metrics_by_legend).no_value("The learner has no GPU").min(0).span(12)


def build_stage_chart(worker: str, description: str) -> timeseries.Panel:
    """Charts the fraction of time that the actors or the learner spend in each stage."""
    queries = {"{{stage}}": format_query("time_ratio", f', part="{worker}"', group_labels="run, stage")}
    panel = configure_panel(timeseries.Panel(), f"{worker.capitalize()} time by stage", "percentunit", queries)
    return panel.description(description).min(0).axis_soft_max(1).span(12).height(7)


ROWS = {
    "Overview": [
        build_stat("Evaluation score", "eval_score"),
        build_stat("Steps per second", "steps_per_second"),
        build_stat("Steps", "steps_total"),
        build_stat("Samples", "samples_total"),
        build_stat("Updates", "updates_total"),
        build_stat("Actors", "actors_alive"),
    ],
    "Learning": [
        build_chart("Score", "short", training="train_score", evaluation="eval_score"),
        build_chart("Loss and TD error", "short", loss="loss", TD_error="td_error"),
        build_chart("Q-value", "short", mean="q_value"),
        build_chart("Gradient norm", "short", mean="gradient_norm"),
    ],
    "Speed": [
        build_stage_chart("actor", "Waiting actors are throttled by the learner. The chunks stage includes Redis."),
        build_stage_chart("learner", "A waiting learner needs more actors. The update stage includes sampling."),
        build_chart("Throughput per second", "short", steps="steps_per_second", samples="samples_per_second"),
        build_chart("Samples per step", "short", ratio="replay_ratio"),
        build_chart("Age of samples, in steps", "short", mean="sample_age_steps"),
        build_chart("Age of the actors' weights, in updates", "short", mean="weights_age_updates"),
    ],
    "GPU": [
        build_gpu_chart("GPU utilization", "percentunit", busy="gpu_utilization_ratio").max(1),
        build_gpu_chart("GPU memory", "bytes", used="gpu_memory_bytes", total="gpu_memory_limit_bytes"),
    ],
    "Health": [
        build_chart("Replay fill", "percentunit", fill="replay_fill_ratio"),
        build_chart("Memory", "bytes", buffer="replay_bytes", Redis="redis_bytes"),
        build_chart(
            "Actors and faults",
            "short",
            alive="actors_alive",
            requested="actors_wanted",
            restarts="restarts_total",
            lost_chunks="lost_chunks_total",
        ),
        build_chart("Age of the checkpoint", "s", age="checkpoint_age_seconds"),
    ],
}


def build_dashboard() -> Dashboard:
    run_variable = (
        dashboard.QueryVariable("run")
        .datasource(DATASOURCE)
        .query("label_values(dinoherd_steps_total, run)")
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    )
    builder = (
        dashboard.Dashboard("dinoherd")
        .uid("dinoherd")
        .refresh("5s")
        .time("now-30m", "now")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("source").type("prometheus"))
        .with_variable(run_variable)
    )
    for title, panels in ROWS.items():
        builder = builder.with_row(dashboard.Row(title))
        for panel in panels:
            builder = builder.with_panel(panel)

    model = builder.build()
    for variable in model.templating.list_val:
        # The SDK gives every variable these fields of an interval variable, which Grafana's schema lacks.
        variable.auto = variable.auto_min = variable.auto_count = None
    return model


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=1).encode(build_dashboard()))
