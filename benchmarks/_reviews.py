"""A pod as a Deployment's controller sends it, in an AdmissionReview of about 6 KB."""

import json
import uuid


def _container(name, variables):
    probe = {"httpGet": {"path": "/healthz", "port": 8000, "scheme": "HTTP"}, "periodSeconds": 10}
    token = {
        "name": "kube-api-access",
        "readOnly": True,
        "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
    }
    return {
        "name": name,
        "image": f"example.test/ml/{name}:2.4.1",
        "args": ["--model=/models/current", "--port=8000", "--workers=2"],
        "ports": [{"name": "http", "containerPort": 8000, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{i}", "value": f"value-of-setting-{i}"} for i in range(variables)],
        "resources": {"limits": {"cpu": "2", "memory": "8Gi"}, "requests": {"cpu": "1", "memory": "4Gi"}},
        "volumeMounts": [{"name": "models", "mountPath": "/models"}, token],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _owned_fields(value):
    """What `managedFields` holds for a value."""
    if isinstance(value, dict):
        return {f"f:{key}": _owned_fields(inner) for key, inner in value.items()}
    if isinstance(value, list) and all(isinstance(inner, dict) and "name" in inner for inner in value):
        return {f'k:{{"name":"{inner["name"]}"}}': _owned_fields(inner) for inner in value}
    return {}


def pod(gpu_mem="2Gi", size=1):
    """One GPU container and one sidecar, `size` times over."""
    containers = [_container(f"server-{i}", 10) for i in range(size)]
    containers += [_container(f"sidecar-{i}", 2) for i in range(size)]
    spec = {
        "containers": containers,
        "volumes": [{"name": "models", "emptyDir": {}}, {"name": "kube-api-access", "emptyDir": {}}],
        "restartPolicy": "Always",
        "dnsPolicy": "ClusterFirst",
        "schedulerName": "default-scheduler",
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
            for key in ("not-ready", "unreachable")
        ],
    }
    metadata = {
        "generateName": "inference-7d9f8b6c5d-",
        "labels": {"app": "inference", "pod-template-hash": "7d9f8b6c5d"},
        "annotations": {
            "cardshare/gpu_mem": gpu_mem,
            "cardshare/gpu_request": "0.25",
            "cardshare/gpu_limit": "0.6",
            "cardshare/containers": ",".join(each["name"] for each in containers[:size]),
        },
        "managedFields": [{"manager": "kube-controller-manager", "fieldsV1": _owned_fields({"spec": spec})}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {}}


def review(obj):
    kind = {"group": "", "version": "v1", "kind": "Pod"}
    resource = {"group": "", "version": "v1", "resource": "pods"}
    request = {
        "uid": str(uuid.uuid4()),
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "namespace": "default",
        "operation": "CREATE",
        "userInfo": {
            "username": "system:serviceaccount:kube-system:replicaset-controller",
            "groups": ["system:serviceaccounts", "system:authenticated"],
        },
        "object": obj,
        "oldObject": None,
        "dryRun": False,
        "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1"},
    }
    body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    return json.dumps(body, separators=(",", ":")).encode()
