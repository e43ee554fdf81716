"""The type of a fitted model's state."""

import numpy as np

# Numeric arrays by name, which can be stored as safetensors without pickle.
State = dict[str, np.ndarray]
