"""Reads the agent's metrics."""

from prometheus_client.parser import text_string_to_metric_families


def read_metrics(text):
    """The samples as `{(metric, pod's name or else card's UUID): value}`."""
    return {
        (sample.name, sample.labels.get("pod") or sample.labels.get("card")): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
