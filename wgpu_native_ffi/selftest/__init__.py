"""Every shipped kernel against NumPy, on one device."""
