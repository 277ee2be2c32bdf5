import pytest
from pydantic import ValidationError

from cardshare.settings import Settings


def test_sizes_are_held_as_mib():
    settings = Settings.model_validate({"memoryUnit": "1Gi", "contextOverhead": 0, "defaultGpuMem": "1.5Gi"})
    assert (settings.memory_unit_mib, settings.context_overhead_mib, settings.default_gpu_mem_mib) == (
        1024,
        0,
        1536,
    )


@pytest.mark.parametrize("unit", ["128", "0", "MiB", "128M", "0.5Mi", "-1Mi", "", None, True, "1Ei"])
def test_a_unit_that_cannot_be_used_never_falls_back(unit):
    with pytest.raises(ValidationError, match="memoryUnit"):
        Settings.model_validate({"memoryUnit": unit})


@pytest.mark.parametrize(
    ("values", "fix"),
    [
        ({"deviceName": "gpu0"}, "{uuid}"),
        ({"dialects": ["timeslicing"]}, "timeSlicing.gpuMem"),
        ({"gpushareUnit": "MB"}, "'GiB' or 'MiB'"),
    ],
)
def test_a_bad_setting_names_its_fix(values, fix):
    with pytest.raises(ValidationError, match=fix):
        Settings.model_validate(values)


def test_the_device_name_takes_the_uuid():
    assert Settings().device_for("GPU-1") == "runtime.nvidia.com/gpu=GPU-1"
