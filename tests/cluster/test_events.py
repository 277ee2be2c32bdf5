from cardshare.kube.client import connect
from cardshare.kube.events import Recorder


async def test_a_repeated_event_is_counted_and_an_expired_one_is_written_again(cluster):
    about = cluster.api.get(f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/default")
    async with connect(cluster.sandbox.kubeconfig) as kube:
        recorder = Recorder(kube, "test")
        for _ in range(3):
            await recorder.record("ServiceAccount", about, "Odd", "x" * 5000)
        assert [event["count"] for event in cluster.events("default")] == [3]
        cluster.kubectl("delete", "events", "--all")
        await recorder.record("ServiceAccount", about, "Odd", "x" * 5000)
    assert [event["count"] for event in cluster.events("default")] == [1]


async def test_kubectl_describe_shows_a_nodes_event_and_a_refusal_is_only_logged(cluster, caplog):
    node = cluster.get("node", cluster.add_node("1x8Gi").name)
    for account, message in (("cardshare-agent", "card 0 is lost"), ("default", "not allowed")):
        async with connect(cluster.sandbox.sign_in(account)) as kube:
            await Recorder(kube, "test").record("Node", node, "CardFault", message)
    described = cluster.kubectl("describe", "node", node["metadata"]["name"]).stdout
    assert "card 0 is lost" in described
    assert "not allowed" not in described
    assert "event not recorded" in caplog.text
