"""Released models: where they are kept, and which one is the champion."""
