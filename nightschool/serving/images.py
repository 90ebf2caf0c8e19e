"""The images of the latest requests, which wait on disk for the engine."""

from collections import OrderedDict
from pathlib import Path
from threading import Lock

from nightschool.config.stages.data import Limits
from nightschool.core.images import ImageStore, from_data_url

MOST_IMAGES = 1024
"""How many are kept with their embeddings, so that a conversation's next turn finds them."""

MOST_IN_A_REQUEST = 16


class RecentImages:
    def __init__(self, folder: Path) -> None:
        self.store = ImageStore(folder / "images", features=folder / "features")
        self._folder, self._lock = folder, Lock()
        self._names: OrderedDict[str, None] = OrderedDict()

    def put(self, url: str) -> str:
        """Store the image in a data URL, and return its name. No address is ever fetched."""
        with self._lock:
            name = self.store.put(from_data_url(url), Limits().image_megapixels)
            self._names[name] = None
            self._names.move_to_end(name)
            if len(self._names) > MOST_IMAGES:
                oldest, _ = self._names.popitem(last=False)
                for file in (self.store.path(oldest), *self._folder.glob(f"features/*/{oldest}")):
                    file.unlink()
        return name
