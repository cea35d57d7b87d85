import sys

import pytest

needs_runtime = pytest.mark.skipif(sys.version_info < (3, 11), reason="it also drives code that no bare host runs")
