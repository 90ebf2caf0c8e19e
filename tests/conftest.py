import os
from pathlib import Path

import pytest

from nightschool.telemetry import disable_telemetry

disable_telemetry()
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)


@pytest.fixture(scope="session")
def datasets_folder():
    """GSM8K, MATH-500 and SVAMP as their authors publish them."""
    folder = os.environ.get("NIGHTSCHOOL_DATASETS")
    if not folder:
        pytest.skip("NIGHTSCHOOL_DATASETS does not name the folder of public data sets")
    return Path(folder).resolve()
