"""The files that a new workspace starts from."""

from pathlib import Path

import nightschool


def template_folder() -> Path:
    """Within the package when it came as a wheel, or else the checkout's."""
    package = Path(nightschool.__file__).parent
    return package / "template" if (package / "template").is_dir() else package.parent
