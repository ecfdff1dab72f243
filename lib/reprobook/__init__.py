"""Methods and machinery behind the reprobook chapters. Importing this package loads nothing heavy."""

from reprobook.errors import InputError

__version__ = "0.1.0"
__all__ = ["InputError", "__version__"]
