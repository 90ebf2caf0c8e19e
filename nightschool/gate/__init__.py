"""Whether a candidate should replace the champion."""
