"""AdmissionReview v1: the request that the API server sends, and our reply."""

from binascii import b2a_base64
from collections.abc import Sequence
from typing import Any, Literal

import orjson
from pydantic import AliasPath, BaseModel, Field, ValidationError

from cardshare.admission import updates
from cardshare.admission.verdict import Verdict, judge
from cardshare.settings import Settings
from cardshare.share.objects import Json, Problem, field_name

MAX_BODY = 7 << 20
MAX_REPORTED = 50


class MalformedReview(ValueError):
    """The body is no AdmissionReview, so there is no UID to answer."""


class ReviewRequest(BaseModel):
    uid: str = Field(min_length=1, max_length=128)
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    namespace: str = ""
    name: str = ""
    sub_resource: str | None = Field(default=None, alias="subResource")
    dry_run: bool | None = Field(default=False, alias="dryRun")
    user: str = Field(default="", validation_alias=AliasPath("userInfo", "username"))
    kind: str = Field(default="", validation_alias=AliasPath("kind", "kind"))
    group: str = Field(default="", validation_alias=AliasPath("kind", "group"))
    new: dict[str, Any] | None = Field(default=None, alias="object")
    old: dict[str, Any] | None = Field(default=None, alias="oldObject")

    @property
    def is_binding(self) -> bool:
        return self.new is not None and self.new.get("kind") == "Binding"


class _Review(BaseModel):
    api_version: Literal["admission.k8s.io/v1"] = Field(alias="apiVersion")
    kind: Literal["AdmissionReview"]
    request: ReviewRequest


def parse_review(body: bytes) -> ReviewRequest:
    """Raises MalformedReview."""
    try:
        request = _Review.model_validate(orjson.loads(body)).request
    except orjson.JSONDecodeError as fault:
        raise MalformedReview(f"the body is not JSON: {fault.msg}") from None
    except ValidationError as invalid:
        error = invalid.errors(include_url=False)[0]
        raise MalformedReview(
            f"not an AdmissionReview v1: {field_name(error['loc'])}: {error['msg']}"
        ) from None
    if request.operation == "UPDATE" and request.old is None:
        raise MalformedReview("request.oldObject is required in an UPDATE")
    if request.new is None and request.operation in ("CREATE", "UPDATE"):
        raise MalformedReview(f"request.object is required in a {request.operation}")
    if request.new is not None and "kind" not in request.new:
        # The type that the review states counts, so that an object that states none is not waved through.
        request.new["kind"] = request.kind
        request.new["apiVersion"] = f"{request.group}/v1"
    return request


def decide(request: ReviewRequest, settings: Settings, *, final: bool, adopt: bool) -> Verdict:
    """The verdict on anything but a binding. In the `final` pass the object can no longer be patched."""
    if request.new is None or request.operation not in ("CREATE", "UPDATE"):
        return Verdict()
    if request.old is None or request.operation == "CREATE":
        verdict = judge(request.new, settings, adopt=adopt)
    elif request.sub_resource == "ephemeralcontainers":
        verdict = updates.judge_debug_containers(request.new, request.old, settings)
    else:
        verdict = updates.judge_update(request.new, request.old, settings, adopt=adopt)
    return Verdict(_undone(verdict.patch)) if final and verdict.patch else verdict


def _undone(patch: Sequence[Json]) -> list[Problem]:
    places = ", ".join(dict.fromkeys(operation["path"] for operation in patch[:5]))
    message = (
        f"the pod would run without its share in force, as it is not as cardshare left it at {places}; "
        "stop the mutating webhook that changes this, or if cardshare's own is missing, run cardshare doctor"
    )
    return [Problem((), message, "not_injected")]


def render_review(uid: str, verdict: Verdict) -> bytes:
    response: Json = {"uid": uid, "allowed": not verdict.problems}
    if verdict.problems:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": _message(verdict.problems)}
    elif verdict.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = b2a_base64(orjson.dumps(verdict.patch), newline=False).decode()
    if verdict.warnings:
        response["warnings"] = verdict.warnings[:MAX_REPORTED]
    return orjson.dumps(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )


def _message(problems: Sequence[Problem]) -> str:
    if len(problems) == 1:
        return str(problems[0])
    lines = [f"{len(problems)} faults:", *(f"* {problem}" for problem in problems[:MAX_REPORTED])]
    if len(problems) > MAX_REPORTED:
        lines.append(f"* and {len(problems) - MAX_REPORTED} more")
    return "\n".join(lines)
