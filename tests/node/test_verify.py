"""`doctor --probe --verify`: the hook's checks in a pod."""

import json
import re

from tests.cluster.harness import wait_for
from tests.node.gpu import CARDS
from tests.node.installation import OWN_PODS
from tests.node.programs import real_pod


def test_the_doctor_verifies_the_hook_on_the_card_that_no_pod_uses(tenant):
    tenant.apply(real_pod("neighbour", gpu_mem="1Gi"))
    (free,) = {card.uuid for card in CARDS} - {tenant.card_of("neighbour")}
    done = tenant.cardshare("doctor", "--probe", "--verify", "-o", "json", check=False)
    assert done.stdout, done.stderr
    findings = [finding for finding in json.loads(done.stdout)["findings"] if finding["check"] == "probe"]
    # The cost is a timing of this machine, which benchmarks/hook.py takes.
    assert [each for each in findings if each["level"] == "fault" and "'cost'" not in each["message"]] == []
    passed, checks, card = re.search(r"passed (\d+) of (\d+) checks on .*?(GPU-[-\w]+)", done.stdout).groups()
    assert card == free
    assert int(passed) >= int(checks) - 3 > 15
    wait_for(lambda: len(tenant.api.get(OWN_PODS)["items"]) == 5, "the probe pods to go")
