"""The one compiled forward path, and the choice of fast forms for this device."""
