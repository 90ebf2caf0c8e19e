"""The files that a new workspace starts from."""

from pathlib import Path

import nightschool


def template_folder() -> Path:
    """The folder of the template: within the package in a wheel, or else the checkout itself."""
    package = Path(nightschool.__file__).parent
    return package / "template" if (package / "template").is_dir() else package.parent
