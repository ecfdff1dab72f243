"""The methods and machinery behind the chapters. Importing this loads nothing heavy."""

from reprobook.errors import InputError

__version__ = "0.1.0"
__all__ = ["InputError", "__version__"]
