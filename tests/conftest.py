import gc

import matplotlib
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# Tracing makes millions of small objects, and at the default a tenth of its time goes to collecting them.
gc.set_threshold(100_000, 20, 100)
