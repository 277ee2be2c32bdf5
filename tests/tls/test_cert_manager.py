"""cert-manager itself does not run here, so this checks that its set-up and the chart fit together."""

import yaml

from cardshare.sandbox.chart import NAMESPACE
from tests.support.helm import render
from tests.support.tls import CERTS


def test_the_set_up_and_the_chart_agree_on_every_name():
    objects = yaml.safe_load_all((CERTS / "cert-manager.yaml").read_text())
    specs = {(o["kind"], "{namespace}/{name}".format(**o["metadata"])): o["spec"] for o in objects}
    chart = render(yaml.safe_load((CERTS / "cert-manager-values.yaml").read_text()))
    volumes = chart["Deployment/cardshare-webhook"]["spec"]["template"]["spec"]["volumes"]
    [mounted] = [volume["secret"]["secretName"] for volume in volumes if "secret" in volume]

    for phase in ("Mutating", "Validating"):
        configuration = chart[f"{phase}WebhookConfiguration/cardshare"]
        leaf = specs[
            "Certificate", configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        ]
        assert leaf["secretName"] == mounted
        for webhook in configuration["webhooks"]:
            assert "{name}.{namespace}.svc".format(**webhook["clientConfig"]["service"]) in leaf["dnsNames"]

    issuer = specs["Issuer", f"{NAMESPACE}/{leaf['issuerRef']['name']}"]
    [authority] = [spec for spec in specs.values() if spec.get("isCA")]
    assert authority["secretName"] == issuer["ca"]["secretName"]
    assert "selfSigned" in specs["Issuer", f"{NAMESPACE}/{authority['issuerRef']['name']}"]
