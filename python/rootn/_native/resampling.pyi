from rootn._native.inference import Batch
from rootn.arrays import Floats

def gradients(batch: Batch, points: Floats) -> Floats: ...
