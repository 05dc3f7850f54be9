"""Generated images with known lesions, for the demo and the tests."""

from mmlesion.datasets.phantoms.ct import write_ct_phantoms
from mmlesion.datasets.phantoms.mammo import write_mammo_phantoms

__all__ = ["write_ct_phantoms", "write_mammo_phantoms"]
