from rootn._native.iid import Sample
from rootn._native.inference import Contrast
from rootn.arrays import Floats

class TruncatedSample(Contrast):
    def __init__(self, values: Sample, ranges: Sample) -> None: ...
    def terms(self, theta: Floats) -> Floats: ...
