from cardshare.settings import Settings
from cardshare.share.live import booked_cards, booked_share, template_share
from cardshare.share.model import Share
from tests.support.admission import admitted
from tests.support.pods import pod


def test_an_injected_pod_gives_back_its_share_whichever_prefix_it_used():
    keys = {
        "gpu_mem": "1000M",
        "gpu_request": "25%",
        "gpu_limit": "0.6",
        "GPUID": "a",
        "sched_exclusion": "b",
    }
    live = admitted(pod(prefix="kubeshare/", **keys), memoryUnit="128Mi")
    assert booked_share(live) == Share(1024, 250, 600, "a", exclusion="b")


def test_a_pod_that_was_never_injected_books_nothing():
    assert booked_share(pod(gpu_mem="1Gi")) is None


def test_damaged_annotations_neither_free_room_nor_lift_the_limit():
    live = admitted(pod(gpu_mem="4000Mi", gpu_request="0.3", gpu_limit="0.5"))
    live["spec"]["containers"][0]["resources"]["limits"]["cardshare/gpu-memory"] = "4k"
    live["metadata"]["annotations"] |= {"cardshare/gpu_mem": "?", "cardshare/gpu_limit": "?"}
    assert booked_share(live) == Share(4000, 300, 300)


def test_cards_are_a_list():
    assert booked_cards(pod(cards="GPU-a, GPU-b")) == ("GPU-a", "GPU-b")
    assert booked_cards(pod()) == ()


def test_a_template_keeps_its_ordinal_until_a_replica_is_named():
    share = template_share(pod(gpu_mem="1Gi", shared_device="desk-{ordinal}"), Settings())
    assert (share.group, share.for_ordinal(2).group) == ("desk-{ordinal}", "desk-2")
    assert template_share(pod(gpu_mem="1.5"), Settings()) is None
