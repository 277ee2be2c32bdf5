"""What an operator relies on: an outage of cardshare stops share pods, and nothing else."""

from cardshare.sandbox.chart import NAMESPACE
from tests.cluster.harness import is_running, wait_for
from tests.support.helm import render_text
from tests.support.pods import pod, workload

SERVERS = ("webhook-0", "scheduler-0", "extender-0")
OWN_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def kill_cardshare(cluster):
    for name in SERVERS:
        cluster.sandbox.processes[name].kill()


def own_running_pods(cluster):
    """An agent's pod can outlast an earlier test's node, until Kubernetes collects it."""
    nodes = {node["metadata"]["name"] for node in cluster.api.get("/api/v1/nodes")["items"]}
    return {
        own["metadata"]["uid"]: own["metadata"]["labels"]["app.kubernetes.io/component"]
        for own in cluster.api.get(OWN_PODS)["items"]
        if is_running(own) and own["spec"]["nodeName"] in nodes
    }


def test_plain_pods_are_created_bound_changed_and_deleted_with_every_server_down(cluster):
    kill_cardshare(cluster)

    cluster.apply(pod("plain"), workload("StatefulSet", pod("web"), replicas=2))
    running = cluster.wait_running("plain", "web-0", "web-1")
    assert {plain["spec"]["schedulerName"] for plain in running} == {"default-scheduler"}
    cluster.kubectl("annotate", "pod", "plain", "note=changed")
    cluster.kubectl("debug", "plain", "--image=busybox", "--profile=general")
    cluster.kubectl("delete", "pod/plain", "statefulset/web")
    cluster.wait_gone("plain", "web-0", "web-1")


def test_a_running_share_pod_can_be_labelled_and_deleted_with_every_server_down(cluster):
    cluster.add_node("1x8Gi")
    cluster.apply(pod("share", gpu_mem="1Gi"))
    cluster.wait_running("share")
    kill_cardshare(cluster)

    cluster.kubectl("label", "pod", "share", "team=a")
    cluster.kubectl("delete", "pod", "share")
    assert cluster.pod("share") is None


def test_a_share_pod_is_refused_while_the_webhook_is_down_and_its_controller_retries(cluster):
    cluster.add_node("1x8Gi")
    cluster.apply(workload("StatefulSet", pod("web", gpu_mem="1Gi"), replicas=0))
    webhook = cluster.sandbox.processes["webhook-0"]
    webhook.kill()

    refused = cluster.apply(pod("share", gpu_mem="1Gi"), check=False)
    assert refused.returncode == 1
    assert "failed calling webhook" in refused.stderr
    cluster.kubectl("scale", "statefulset", "web", "--replicas=1")
    wait_for(lambda: any(event["reason"] == "FailedCreate" for event in cluster.events("web")), "a refusal")
    assert cluster.pods() == []

    webhook.start()
    assert cluster.card_of("web-0").startswith("GPU-")


def test_deleted_cardshare_pods_come_back_with_no_cardshare_to_help(cluster):
    cluster.add_node("1x8Gi")
    everything = ["agent", "scheduler", "scheduler", "webhook", "webhook"]
    wait_for(lambda: sorted(own_running_pods(cluster).values()) == everything, "cardshare's own pods")
    before = own_running_pods(cluster)
    kill_cardshare(cluster)

    cluster.kubectl("delete", "pods", "--all", "--namespace", NAMESPACE, "--wait=false")

    wait_for(lambda: sorted(own_running_pods(cluster).values()) == everything, "the pods to come back")
    assert not before.keys() & own_running_pods(cluster).keys()


def test_applying_the_rendered_chart_again_keeps_the_ca_bundle(cluster, release):
    """As Argo CD does. With the webhook down, nothing could mend a bundle that the apply had harmed."""

    def bundles():
        kinds = ("mutatingwebhookconfiguration", "validatingwebhookconfiguration")
        hooks = [hook for kind in kinds for hook in cluster.get(kind, "cardshare")["webhooks"]]
        return {hook["clientConfig"].get("caBundle") for hook in hooks}

    release.spoil()  # Applying as helm removes its ownership annotations, and an upgrade restores them.
    before = bundles()
    webhook = cluster.sandbox.processes["webhook-0"]
    webhook.kill()
    for flags in ([], [], ["--server-side", "--field-manager=helm"]):
        cluster.kubectl("apply", "--namespace", NAMESPACE, *flags, "-f", "-", stdin=render_text())
        assert bundles() == before != {None}

    webhook.start()
    assert '"schedulerName": "cardshare"' in cluster.apply(pod("share", gpu_mem="1Gi"), dry_run=True).stdout
